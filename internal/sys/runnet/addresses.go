package runnet

import (
	"errors"
	"net"
	"net/netip"
	"slices"
)

// These link-local addresses are clear of those that clouds and node-local DNS caches use.
var (
	nameserver = netip.MustParseAddr("169.254.75.53")
	// tapSubnet is between the run and pasta or slirp4netns.
	tapSubnet = netip.MustParsePrefix("169.254.74.0/24")
	// transitSubnet has a /31 between the host and each run of root's.
	transitSubnet = netip.MustParsePrefix("169.254.76.0/22")
)

// chooseSubnet returns a range for pods that hides nothing to which the host has a route. Runs
// need not differ, since no pod's address is seen outside its run.
func chooseSubnet(routes []netip.Prefix) netip.Prefix {
	candidates := []string{"10.213.0.0/16", "10.214.0.0/16", "10.215.0.0/16", "172.29.0.0/16", "100.77.0.0/16", "198.18.0.0/16"}
	for _, text := range candidates {
		candidate := netip.MustParsePrefix(text)
		// A wider route, such as a VPN's half of all addresses, is a default route in effect.
		if !slices.ContainsFunc(routes, func(r netip.Prefix) bool { return r.Bits() >= 8 && r.Overlaps(candidate) }) {
			return candidate
		}
	}
	return netip.MustParsePrefix(candidates[0])
}

// pool hands out a subnet's addresses in turn, so that one is not soon reused while clients still know it.
type pool struct {
	subnet netip.Prefix
	last   netip.Addr
	used   map[netip.Addr]bool
}

func newPool(subnet netip.Prefix) *pool {
	p := &pool{subnet: subnet, used: map[netip.Addr]bool{}}
	p.last = p.gateway()
	return p
}

func (p *pool) gateway() netip.Addr { return p.subnet.Addr().Next() }

func (p *pool) take() (netip.Addr, error) {
	for range 1 << (32 - p.subnet.Bits()) {
		p.last = p.last.Next()
		if !p.subnet.Contains(p.last.Next()) {
			p.last = p.gateway().Next()
		}
		if !p.used[p.last] {
			p.used[p.last] = true
			return p.last, nil
		}
	}
	return netip.Addr{}, errors.New("every address of " + p.subnet.String() + " is in use")
}

func (p *pool) release(address netip.Addr) { delete(p.used, address) }

// nth returns an address of an IPv4 subnet.
func nth(subnet netip.Prefix, n int) netip.Addr {
	address := subnet.Addr()
	for range n {
		address = address.Next()
	}
	return address
}

func ipNet(address netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, address.BitLen())}
}
