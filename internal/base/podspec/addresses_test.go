package podspec_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

func TestPodIPs(t *testing.T) {
	for _, c := range []struct{ given, ipv4First, ipv6First string }{
		{"", "", ""},
		{"10.0.0.1", "10.0.0.1", "10.0.0.1"},
		{"fd00::1", "fd00::1", "fd00::1"},
		{"10.0.0.1 fd00::1", "10.0.0.1 fd00::1", "fd00::1 10.0.0.1"},
		{"fd00::1 fd00::2 10.0.0.1 10.0.0.2", "10.0.0.1 fd00::1", "fd00::1 10.0.0.1"},
		{"10.0.0.1 10.0.0.1 10.0.0.2", "10.0.0.1", "10.0.0.1"},
		{"010.000.0.01 FD00:0:0::0001", "10.0.0.1 fd00::1", "fd00::1 10.0.0.1"},
		{"::ffff:10.0.0.1 10.0.0.2", "10.0.0.1", "10.0.0.1"},
		{"10.0.0.1/24 fe80::1%eth0 <nil> 10.0.0.256 10.0.0.2", "10.0.0.2", "10.0.0.2"},
	} {
		for preferIPv6, want := range map[bool]string{false: c.ipv4First, true: c.ipv6First} {
			if got := strings.Join(podspec.PodIPs(strings.Fields(c.given), preferIPv6), " "); got != want {
				t.Errorf("%q, preferring IPv6 %v: got %q, want %q", c.given, preferIPv6, got, want)
			}
		}
	}
}

func TestHostIPs(t *testing.T) {
	for given, want := range map[string]string{
		"Hostname=10.0.0.9 InternalDNS=node":                             "",
		"ExternalIP=192.0.2.1 InternalIP=10.0.0.1 InternalIP=10.0.0.2":   "10.0.0.1",
		"ExternalIP=192.0.2.1 InternalIP=fd00::1 ExternalIP=2001:db8::1": "fd00::1 192.0.2.1",
		"InternalIP=node.example InternalIP= InternalIP=10.0.0.01":       "10.0.0.1",
		"InternalIP=::ffff:10.0.0.1 InternalIP=10.0.0.2":                 "10.0.0.1",
	} {
		var node v1.Node
		for field := range strings.FieldsSeq(given) {
			kind, address, _ := strings.Cut(field, "=")
			node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeAddressType(kind), Address: address})
		}
		if got := strings.Join(podspec.HostIPs(&node), " "); got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}
