package config

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/keelet/keelet/internal/sys/machine"
)

// NodeIPs holds the items of --node-ip. As with the kubelet, one that is no address is
// passed over: provisioning scripts leave such words where a lookup found nothing.
type NodeIPs []string

// Addrs returns the addresses.
func (ips NodeIPs) Addrs() (addrs []netip.Addr) {
	for _, text := range ips {
		if ip, ok := machine.ParseIP(text); ok {
			addrs = append(addrs, ip)
		}
	}
	return addrs
}

// Strings returns the addresses in their usual form.
func (ips NodeIPs) Strings() (texts []string) {
	for _, addr := range ips.Addrs() {
		texts = append(texts, addr.String())
	}
	return texts
}

func (l *loader) validateNodeIPs() {
	field := &l.config.NodeIPs
	var ignored []string
	for _, text := range *field {
		if _, ok := machine.ParseIP(text); !ok {
			ignored = append(ignored, strconv.Quote(text))
		}
	}
	l.ignore(field, ignored, "want an IP address")

	ips := field.Addrs()
	if len(ips) < 2 {
		return
	}
	l.require(len(ips) == 2 && ips[0].Is4() != ips[1].Is4(), field, "want one address, or one IPv4 and one IPv6 address")
	l.require(!slices.ContainsFunc(ips, netip.Addr.IsUnspecified), field, "0.0.0.0 and :: can only be given alone")
}
