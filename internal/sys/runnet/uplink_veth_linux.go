package runnet

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// hostVethPrefix and a number name the host's end of a run's veth.
const hostVethPrefix = "keelet"

// connectVeth joins the run to the host. The veth goes with the run's namespace.
func (u *uplink) connectVeth() error {
	veth, slot, err := u.addHostVeth()
	if err != nil {
		return fmt.Errorf("making a veth on the host: %w", err)
	}
	if err := u.configureVeth(veth, slot); err != nil {
		return errors.Join(fmt.Errorf("setting up the host's %s: %w", veth.Name, err), netlink.LinkDel(veth))
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.routed = true
	return nil
}

// addHostVeth takes the first free name, whose number also gives the addresses. The kernel
// gives a name only once, so runs need no other way to agree.
func (u *uplink) addHostVeth() (veth *netlink.Veth, slot int, err error) {
	for slot = range 1 << (31 - transitSubnet.Bits()) {
		veth = netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.Flags, veth.NumTxQueues, veth.NumRxQueues = fmt.Sprint(hostVethPrefix, slot), net.FlagUp, 1, 1
		veth.PeerName, veth.PeerNamespace = uplinkName, netlink.NsFd(u.namespace.file.Fd())
		if err = netlink.LinkAdd(veth); !errors.Is(err, unix.EEXIST) {
			break
		}
	}
	return veth, slot, err
}

func (u *uplink) configureVeth(veth *netlink.Veth, slot int) error {
	host, run := nth(transitSubnet, 2*slot), nth(transitSubnet, 2*slot+1)
	peer, err := u.links.LinkByName(uplinkName)
	if err != nil {
		return err
	}
	if err := errors.Join(
		// A network manager may have changed the default that a new link gets.
		os.WriteFile("/proc/sys/net/ipv4/conf/"+veth.Name+"/forwarding", []byte("1"), 0),
		// With link scope the host never takes this address for its own traffic.
		netlink.AddrAdd(veth, &netlink.Addr{IPNet: ipNet(host, 31), Scope: unix.RT_SCOPE_LINK}),
		u.links.AddrAdd(peer, &netlink.Addr{IPNet: ipNet(run, 31)}),
		u.links.LinkSetUp(peer),
		u.links.RouteAdd(&netlink.Route{LinkIndex: peer.Attrs().Index, Gw: host.AsSlice()}),
	); err != nil {
		return err
	}
	// To read a link makes the kernel act on its carrier now, and not in the background.
	_, hostErr := netlink.LinkByIndex(veth.Index)
	_, runErr := u.links.LinkByIndex(peer.Attrs().Index)
	if err := errors.Join(hostErr, runErr); err != nil {
		return err
	}
	// The table of a holder that is ending may outlast its veth.
	u.hostTable, err = masquerade(fmt.Sprint(veth.Name, "-", os.Getpid()), comingFrom(run))
	return err
}
