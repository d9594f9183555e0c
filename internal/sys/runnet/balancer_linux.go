package runnet

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// batchBytes keeps a batch within the send buffer that a socket may have without root.
const batchBytes = 64 << 10

type frontendKey struct {
	protocol uint8
	address  netip.AddrPort
}

func keyOf(f Frontend) frontendKey {
	if f.Protocol == "udp" {
		return frontendKey{unix.IPPROTO_UDP, f.Address}
	}
	return frontendKey{unix.IPPROTO_TCP, f.Address}
}

// chain is a frontend that has targets, as the kernel has it.
type chain struct {
	Frontend
	// tickets has a number for each target, under which its clients are remembered. A target
	// that returns gets a new one, and so does not take back the clients that have moved.
	tickets map[netip.AddrPort]uint32
}

// balancer keeps the DNAT rules of the frontends, in the run's namespace.
type balancer struct {
	namespace *namespace
	gateway   netip.Addr
	// socket is nil until there is a frontend. It stays open, because to close it is to wait for RCU.
	socket     *os.File
	chains     map[frontendKey]chain
	lastTicket uint32
	// moved has the frontends whose UDP flows may lead elsewhere than to a target.
	moved map[frontendKey]bool
}

func newBalancer(n *namespace, gateway netip.Addr) *balancer {
	return &balancer{namespace: n, gateway: gateway, chains: map[frontendKey]chain{}, moved: map[frontendKey]bool{}}
}

// update changes each frontend in one transaction, so no packet sees half of its rules.
func (b *balancer) update(u ServiceUpdate, before []Service) error {
	wanted := map[frontendKey]Frontend{}
	if u.Complete {
		for key := range b.chains {
			wanted[key] = Frontend{}
		}
	}
	for _, service := range before {
		for _, f := range service.Frontends {
			wanted[keyOf(f)] = Frontend{}
		}
	}
	for _, service := range u.Set {
		for _, f := range service.Frontends {
			if !u.Subnet.Contains(f.Address.Addr()) || slices.ContainsFunc(f.Targets, func(t netip.AddrPort) bool { return !t.Addr().Is4() }) {
				return fmt.Errorf("the frontend %s must be in %s, and its targets %s of IPv4", f.Address, u.Subnet, f.Targets)
			}
			wanted[keyOf(f)] = f
		}
	}
	if b.socket == nil && len(wanted) > 0 {
		if err := b.namespace.do(func() error { return b.setUp(u.Subnet) }); err != nil {
			return err
		}
	}
	var batch []byte
	staged := map[frontendKey]chain{}
	for key, f := range wanted {
		old := b.chains[key]
		if slices.Equal(old.Targets, f.Targets) && (old.AffinitySeconds == f.AffinitySeconds || len(f.Targets) == 0) {
			continue
		}
		staged[key] = b.chainOf(f, old)
		if batch = append(batch, changeChain(key, old, staged[key])...); len(batch) >= batchBytes {
			if err := b.commit(batch, staged); err != nil {
				return err
			}
			batch, staged = nil, map[frontendKey]chain{}
		}
	}
	if err := b.commit(batch, staged); err != nil {
		return err
	}
	return b.deleteStaleFlows()
}

func (b *balancer) chainOf(f Frontend, old chain) chain {
	c := chain{f, map[netip.AddrPort]uint32{}}
	for _, target := range f.Targets {
		if c.tickets[target] = old.tickets[target]; c.tickets[target] == 0 {
			b.lastTicket++
			c.tickets[target] = b.lastTicket
		}
	}
	return c
}

func (b *balancer) commit(messages []byte, staged map[frontendKey]chain) error {
	if len(staged) == 0 {
		return nil
	}
	if err := commit(int(b.socket.Fd()), transaction(messages)); err != nil {
		// The next batch must not get this one's further errors.
		for err := error(nil); err == nil || errors.Is(err, unix.ENOBUFS); {
			_, _, err = unix.Recvfrom(int(b.socket.Fd()), make([]byte, 1), unix.MSG_DONTWAIT)
		}
		return err
	}
	maps.Copy(b.chains, staged)
	for key, c := range staged {
		if len(c.Targets) == 0 {
			delete(b.chains, key)
		}
		if key.protocol == unix.IPPROTO_UDP {
			b.moved[key] = true
		}
	}
	return nil
}

// setUp runs on the namespace's thread.
func (b *balancer) setUp(subnet netip.Prefix) error {
	// The subnet is local, so the kernel itself refuses whatever no rule sends to a target, and
	// nothing leaves by the uplink.
	if err := netlink.RouteReplace(&netlink.Route{
		Dst: ipNet(subnet.Addr(), subnet.Bits()), Src: b.gateway.AsSlice(), LinkIndex: loopback.Index,
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
	}); err != nil {
		return fmt.Errorf("adding the route to %s: %w", subnet, err)
	}
	// Otherwise only one datagram a second would be refused.
	if err := os.WriteFile("/proc/sys/net/ipv4/icmp_ratemask", []byte("0"), 0); err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	// The kernel lowers this to what it allows. One frontend's rules must fit.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<20)
	if err := commit(fd, transaction(serviceTable(b.gateway))); err != nil {
		return errors.Join(fmt.Errorf("making their table, which needs the kernel's nf_tables and nft_nat: %w", err), unix.Close(fd))
	}
	b.socket = os.NewFile(uintptr(fd), servicesTable)
	return nil
}

// deleteStaleFlows makes UDP clients choose again. A flow keeps its first target, or its lack of
// one, for as long as its client sends.
func (b *balancer) deleteStaleFlows() error {
	if len(b.moved) == 0 {
		return nil
	}
	if err := b.namespace.do(func() error {
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, b)
		return err
	}); err != nil {
		return fmt.Errorf("deleting UDP flows, which needs the kernel's nf_conntrack_netlink: %w", err)
	}
	clear(b.moved)
	return nil
}

// MatchConntrackFlow reports whether a flow is stale.
func (b *balancer) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	at := func(ip net.IP, port uint16) netip.AddrPort {
		address, _ := netip.AddrFromSlice(ip) // The zero address matches nothing.
		return netip.AddrPortFrom(address.Unmap(), port)
	}
	key := frontendKey{flow.Forward.Protocol, at(flow.Forward.DstIP, flow.Forward.DstPort)}
	return b.moved[key] && b.chains[key].tickets[at(flow.Reverse.SrcIP, flow.Reverse.SrcPort)] == 0
}
