package runnet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/podnet"
)

const (
	// If both ends of a veth have the same index, the kernel may take a second to notice its
	// carrier, and drops packets until then. A pod's end has a low index.
	firstVethIndex = 1000
	// To delete a veth is to wait for an RCU grace period. By this time the kernel has nearly
	// always done it, together with the pod's namespace.
	vethDeletionDelay = time.Second
)

// pod is an attached sandbox.
type pod struct {
	name      string
	namespace os.FileInfo
	address   netip.Addr
	// veth is the end in the run's namespace.
	veth    netlink.Link
	proxies []*proxy
}

func (p *pod) unpublish() {
	for _, proxy := range p.proxies {
		proxy.close()
	}
}

func (n *network) attached() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Sorted(maps.Keys(n.pods))
}

// attach leaves nothing behind if it fails.
func (n *network) attach(req request, namespace *os.File, abandoned func() bool) (netip.Addr, error) {
	identity, err := namespace.Stat()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("the pod's network namespace did not arrive: %w", err)
	}
	// To attach the host's own would replace its eth0.
	if host, err := os.Stat("/proc/self/ns/net"); err != nil || os.SameFile(host, identity) {
		return netip.Addr{}, cmp.Or(err, errors.New("the pod's network namespace is the host's"))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// The detach that follows a cancelled attach may have overtaken it.
	if abandoned() {
		return netip.Addr{}, errors.New("the request was cancelled")
	}
	if p := n.pods[req.ID]; p != nil {
		if _, err := n.links.LinkByIndex(p.veth.Attrs().Index); err == nil && os.SameFile(p.namespace, identity) {
			return p.address, nil
		}
		if err := n.detachLocked(req.ID); err != nil {
			return netip.Addr{}, err
		}
	}
	p := &pod{name: req.Pod, namespace: identity}
	if p.address, err = n.pool.take(); err != nil {
		return netip.Addr{}, err
	}
	if err = n.publish(p, req.Ports); err == nil {
		err = n.connect(p, namespace, req.Bandwidth)
	}
	if err != nil {
		p.unpublish()
		n.pool.release(p.address)
		return netip.Addr{}, err
	}
	n.pods[req.ID] = p
	return p.address, nil
}

func (n *network) publish(p *pod, ports []hostPort) error {
	for _, port := range ports {
		proxy, err := publish(port, p.address, n.namespace.dial)
		if err != nil {
			return explainPortError(port, err, n.publisherOf(port))
		}
		p.proxies = append(p.proxies, proxy)
	}
	return nil
}

// publisherOf returns the name of a pod that has a host port, if there is one.
func (n *network) publisherOf(port hostPort) string {
	for _, p := range n.pods {
		if slices.ContainsFunc(p.proxies, func(other *proxy) bool { return other.port.conflicts(port) }) {
			return p.name
		}
	}
	return ""
}

func (n *network) connect(p *pod, namespace *os.File, limits podnet.Bandwidth) error {
	var inside *netlink.Handle
	if err := podnet.Within(namespace, func() (err error) {
		inside, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	}); err != nil {
		return err
	}
	defer inside.Close()
	// The namespace may have been attached before, here or to a holder that has just died.
	if old, err := inside.LinkByName(podnet.Interface); err == nil {
		_ = inside.LinkDel(old) // If it stays, the new one fails.
	}
	n.lastIndex++
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Index, veth.Name, veth.Flags = n.lastIndex, fmt.Sprint("pod", n.lastIndex), net.FlagUp
	veth.PeerName, veth.PeerNamespace = podnet.Interface, netlink.NsFd(namespace.Fd())
	// With the default of one for each processor, the kernel waits for RCU as it drops the others.
	veth.NumTxQueues, veth.NumRxQueues = 1, 1
	if err := n.links.LinkAdd(veth); err != nil {
		return fmt.Errorf("making the pod's veth: %w", err)
	}
	p.veth = veth
	if err := n.configure(p, inside, limits); err != nil {
		return errors.Join(err, n.links.LinkDel(veth))
	}
	return nil
}

func (n *network) configure(p *pod, inside *netlink.Handle, limits podnet.Bandwidth) error {
	peer, err := inside.LinkByName(podnet.Interface)
	if err != nil {
		return fmt.Errorf("finding the pod's %s: %w", podnet.Interface, err)
	}
	if err := errors.Join(
		inside.LinkSetUp(loopback),
		inside.AddrAdd(peer, &netlink.Addr{IPNet: ipNet(p.address, 32), Broadcast: net.IPv4zero}),
		inside.LinkSetUp(peer),
		inside.RouteAdd(&netlink.Route{LinkIndex: peer.Attrs().Index, Gw: n.pool.gateway().AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
		n.links.RouteAdd(n.routeTo(p)),
	); err != nil {
		return fmt.Errorf("giving the pod the address %s: %w", p.address, err)
	}
	if err := errors.Join(limitRate(n.links, p.veth, limits.Ingress), limitRate(inside, peer, limits.Egress)); err != nil {
		return fmt.Errorf("limiting the pod's bandwidth, which needs the kernel's sch_tbf: %w", err)
	}
	// To read a link makes the kernel act on its carrier now, and not in the background.
	_, err = n.links.LinkByIndex(p.veth.Attrs().Index)
	return err
}

func (n *network) routeTo(p *pod) *netlink.Route {
	return &netlink.Route{LinkIndex: p.veth.Attrs().Index, Dst: ipNet(p.address, 32), Src: n.pool.gateway().AsSlice(), Scope: netlink.SCOPE_LINK}
}

// limitRate limits what a link sends, in bits per second.
func limitRate(links *netlink.Handle, link netlink.Link, bits uint64) error {
	if bits == 0 {
		return nil
	}
	// The bucket holds 50 ms of traffic, and at least two full frames.
	rate := bits / 8
	burst := uint32(min(max(rate/20, 4096), 1<<30))
	return links.QdiscAdd(&netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
		Rate:       rate, Limit: max(2*burst, 128<<10), Buffer: netlink.Xmittime(rate, burst),
	})
}

func (n *network) detach(id string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.detachLocked(id)
}

func (n *network) detachLocked(id string) error {
	p := n.pods[id]
	if p == nil {
		return nil
	}
	// Without its route nothing reaches the pod, and rp_filter drops what it sends.
	if err := n.links.RouteDel(n.routeTo(p)); err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("removing the route to %s: %w", p.address, err)
	}
	p.unpublish()
	n.pool.release(p.address)
	delete(n.pods, id)
	time.AfterFunc(vethDeletionDelay, func() {
		_ = n.links.LinkDel(p.veth) // It has probably gone, and its index is never used again.
	})
	return nil
}
