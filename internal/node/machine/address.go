package machine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Addresses returns the node's addresses. Those that are given are used as they
// are, except that 0.0.0.0 or :: only picks the family of the one to find.
//
// It looks for what the kubelet would choose: the node's name if that is an
// address, then a local address that the name resolves to, then the address of
// the default route. Failing those, any address of the host will do.
func Addresses(ctx context.Context, name string, given []netip.Addr) ([]netip.Addr, error) {
	family := netip.IPv4Unspecified()
	if len(given) > 0 {
		if family = given[0]; !family.IsUnspecified() {
			return given, nil
		}
	}
	if ip, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{ip}, nil
	}

	var local []netip.Addr
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			local = append(local, prefix.Addr())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	named, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // Most names do not resolve.
	var routed []netip.Addr
	if ip, err := utilnet.ResolveBindAddress(family.AsSlice()); err == nil {
		addr, _ := netip.AddrFromSlice(ip)
		routed = append(routed, addr)
	}
	if ip, ok := choose(family, local, named, routed, local); ok {
		return []netip.Addr{ip}, nil
	}
	return nil, errors.New("the host has no address but loopback; give --node-ip")
}

// choose takes a local address from the first list that has one, and prefers the
// given family within that list.
func choose(family netip.Addr, local []netip.Addr, lists ...[]netip.Addr) (netip.Addr, bool) {
	for _, list := range lists {
		var other netip.Addr
		for _, ip := range list {
			switch ip = ip.Unmap(); {
			case !slices.Contains(local, ip):
			case ip.Is4() == family.Is4():
				return ip, true
			case !other.IsValid():
				other = ip
			}
		}
		if other.IsValid() {
			return other, true
		}
	}
	return netip.Addr{}, false
}
