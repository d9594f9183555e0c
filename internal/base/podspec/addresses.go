package podspec

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
)

// OnePerFamily returns the first address of each family, in their order and in
// canonical form, which is all that a pod's status may hold. What is no address is
// left out.
func OnePerFamily(addresses []string) []string {
	var kept []string
	for _, text := range addresses {
		ip := netutils.ParseIPSloppy(text)
		if ip != nil && (len(kept) == 0 || netutils.IsIPv6(ip) != netutils.IsIPv6String(kept[0])) {
			kept = append(kept, ip.String())
		}
		if len(kept) == 2 {
			break
		}
	}
	return kept
}

// PodIPs is [OnePerFamily] with the preferred family first.
func PodIPs(addresses []string, preferIPv6 bool) []string {
	ips := OnePerFamily(addresses)
	if len(ips) == 2 && netutils.IsIPv6String(ips[0]) != preferIPv6 {
		slices.Reverse(ips)
	}
	return ips
}

// HostIPs returns the addresses that a Node has in its pods' statuses: one of each
// family, internal ones before external ones.
func HostIPs(node *v1.Node) []string {
	var addresses []string
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, a := range node.Status.Addresses {
			if a.Type == kind {
				addresses = append(addresses, a.Address)
			}
		}
	}
	return OnePerFamily(addresses)
}
