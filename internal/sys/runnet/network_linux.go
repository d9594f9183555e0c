package runnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// loopback has this index in every namespace.
var loopback = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1}}

// network is the router between a run's pods and its uplink.
type network struct {
	namespace *namespace
	// links changes the run's namespace.
	links    *netlink.Handle
	uplink   *uplink
	services *services

	mu   sync.Mutex
	pool *pool
	pods map[string]*pod
	// lastIndex is that of the latest pod's veth.
	lastIndex int
}

func newNetwork() (*network, error) {
	routes, err := hostRoutes()
	if err != nil {
		return nil, fmt.Errorf("reading the host's routes: %w", err)
	}
	n := &network{pool: newPool(chooseSubnet(routes)), pods: map[string]*pod{}, lastIndex: firstVethIndex - 1}
	if n.namespace, err = newNamespace(); err != nil {
		return nil, err
	}
	n.services = newServices(n)
	if err := n.namespace.do(n.setUp); err != nil {
		return nil, err
	}
	n.uplink = newUplink(n.namespace, n.links)
	return n, nil
}

func hostRoutes() ([]netip.Prefix, error) {
	// VPNs keep their routes in tables of their own.
	routes, err := netlink.RouteListFiltered(unix.AF_INET, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	var prefixes []netip.Prefix
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, nil
}

// setUp runs on the namespace's thread.
func (n *network) setUp() (err error) {
	if err := setSysctls(); err != nil {
		return err
	}
	if n.links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	if err := errors.Join(
		n.links.LinkSetUp(loopback),
		n.links.AddrAdd(loopback, &netlink.Addr{IPNet: ipNet(n.pool.gateway(), 32)}),
		n.links.AddrAdd(loopback, &netlink.Addr{IPNet: ipNet(nameserver, 32)}),
		// What is sent to a pod that has gone must fail at once, and not leave by the uplink.
		n.links.RouteAdd(&netlink.Route{Dst: ipNet(n.pool.subnet.Addr(), n.pool.subnet.Bits()), Type: unix.RTN_UNREACHABLE}),
	); err != nil {
		return fmt.Errorf("adding its addresses: %w", err)
	}
	address := netip.AddrPortFrom(nameserver, 53)
	datagrams, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	streams, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	dns := newForwarder(hostNameservers)
	dns.zone = n.services.zone
	go dns.serveUDP(datagrams)
	go acceptAll(streams, dns.serveTCP)
	return nil
}

// setSysctls changes only the thread's namespace, which has inherited the host's settings.
func setSysctls() error {
	settings := [][2]string{{"ipv4/ip_forward", "1"}, {"ipv6/conf/default/disable_ipv6", "1"}}
	for _, scope := range []string{"ipv4/conf/all/", "ipv4/conf/default/"} {
		settings = append(settings,
			// No packet for 127.0.0.1 may pass to the uplink, and no pod may send as another.
			[2]string{scope + "route_localnet", "0"}, [2]string{scope + "rp_filter", "1"},
			// The gateway's address is on lo, and is announced on every veth.
			[2]string{scope + "arp_ignore", "0"},
		)
	}
	for _, s := range settings {
		// A kernel may lack IPv6.
		if err := os.WriteFile("/proc/sys/net/"+s[0], []byte(s[1]), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// close frees the host ports and stops the uplink.
func (n *network) close() {
	n.uplink.stop()
	n.services.close()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pods {
		p.unpublish()
	}
}
