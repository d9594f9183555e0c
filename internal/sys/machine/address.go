package machine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	netutils "k8s.io/utils/net"
)

const lookupTimeout = 2 * time.Second

// Network answers questions about a host's addresses.
type Network interface {
	// Local lists the addresses of all interfaces.
	Local() ([]netip.Addr, error)
	Lookup(ctx context.Context, name string) ([]netip.Addr, error)
	// Routed returns an address on the interface of the default route, of the given
	// address's family if there is one.
	Routed(family netip.Addr) (netip.Addr, error)
}

// HostNetwork is the [Network] of this host.
type HostNetwork struct{}

// Local implements [Network].
func (HostNetwork) Local() (local []netip.Addr, _ error) {
	addrs, err := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			local = append(local, prefix.Addr())
		}
	}
	return local, err
}

// Lookup implements [Network].
func (HostNetwork) Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

// Routed implements [Network].
func (HostNetwork) Routed(family netip.Addr) (netip.Addr, error) {
	ip, err := utilnet.ResolveBindAddress(family.AsSlice())
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap(), err
}

// AddressFinder finds a node's addresses by the kubelet's rules. It is not safe for
// concurrent use.
type AddressFinder struct {
	Network Network
	// Name is the node's.
	Name string
	// Given is --node-ip. 0.0.0.0 or :: only picks the family of the address to find.
	Given []netip.Addr

	// named is what the name resolved to, the last time that DNS answered.
	named []netip.Addr
}

// Fixed reports whether Find can have only one answer.
func (f *AddressFinder) Fixed() bool { return len(f.Given) > 0 && !f.Given[0].IsUnspecified() }

// Find returns the given addresses if the host has them. With none given, it takes
// the node's name if that is an address, then a local address that the name resolves
// to, then the address of the default route.
func (f *AddressFinder) Find(ctx context.Context) ([]netip.Addr, error) {
	if f.Fixed() {
		return f.checkGiven()
	}
	if ip, ok := ParseIP(f.Name); ok {
		return []netip.Addr{ip}, nil
	}
	family := netip.IPv4Unspecified()
	if len(f.Given) > 0 {
		family = f.Given[0]
	}
	if ip, err := f.findNamed(ctx, family); err != nil {
		return nil, err
	} else if ip.IsValid() {
		return []netip.Addr{ip}, nil
	}
	ip, err := f.Network.Routed(family)
	if err != nil {
		return nil, fmt.Errorf("%q resolves to no address of this host, and no default route gives one (%w); give --node-ip", f.Name, err)
	}
	return []netip.Addr{ip}, nil
}

func (f *AddressFinder) checkGiven() ([]netip.Addr, error) {
	local, err := f.Network.Local()
	if err != nil {
		return nil, err
	}
	for _, ip := range f.Given {
		if err := checkNodeIP(ip, local); err != nil {
			return nil, fmt.Errorf("--node-ip: %v: %w", ip, err)
		}
	}
	return f.Given, nil
}

// findNamed returns the zero address if the name leads to none of the host's.
func (f *AddressFinder) findNamed(ctx context.Context, family netip.Addr) (other netip.Addr, _ error) {
	// An outage of DNS must not move the node to another of its addresses.
	named, err := f.Network.Lookup(ctx, f.Name)
	failure, isDNS := errors.AsType[*net.DNSError](err)
	notFound := isDNS && failure.IsNotFound
	if err == nil || notFound {
		f.named = named
	}
	if len(f.named) == 0 {
		return other, nil
	}
	local, err := f.Network.Local()
	for _, ip := range f.named {
		ip = ip.Unmap()
		if checkNodeIP(ip, local) != nil {
			continue
		}
		if ip.Is4() == family.Is4() {
			return ip, nil
		}
		if !other.IsValid() {
			other = ip
		}
	}
	return other, err
}

func checkNodeIP(ip netip.Addr, local []netip.Addr) error {
	switch {
	case ip.IsLoopback():
		return errors.New("other machines cannot reach a loopback address")
	case ip.IsLinkLocalUnicast(), ip.IsMulticast():
		return errors.New("a node's address cannot be link-local or multicast")
	case !slices.Contains(local, ip):
		return errors.New("no interface of this host has it")
	}
	return nil
}

// ParseIP reads an address as Kubernetes does, which allows leading zeros and no zone.
func ParseIP(text string) (netip.Addr, bool) {
	ip, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return ip.Unmap(), ok
}

// AnyAddress returns the address of the default route, or else any that is not local
// to the host or its link. It asks no DNS server.
func AnyAddress(network Network) (netip.Addr, bool) {
	if ip, err := network.Routed(netip.IPv4Unspecified()); err == nil {
		return ip, true
	}
	local, _ := network.Local() // A host that cannot list them has none to offer.
	local = slices.DeleteFunc(local, func(ip netip.Addr) bool { return !ip.IsGlobalUnicast() })
	if len(local) == 0 {
		return netip.Addr{}, false
	}
	return local[max(slices.IndexFunc(local, netip.Addr.Is4), 0)], true
}
