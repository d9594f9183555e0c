package machine

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func host(t *testing.T) Machine {
	root := fstest.MapFS{}
	for path, text := range map[string]string{
		"proc/meminfo":                  "MemTotal:        4194304 kB\nMemFree: 1 kB\nMemAvailable:     204800 kB\n",
		"proc/sys/kernel/pid_max":       "32768\n",
		"proc/sys/kernel/threads-max":   "1000\n",
		"sys/devices/system/cpu/online": "0-3,6,8-9\n",
		"usr/lib/os-release":            "NAME=x\nPRETTY_NAME=\"Debian 12\"\n",
		"etc/machine-id":                "abc\n",

		"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "512\n",
	} {
		root[path] = &fstest.MapFile{Data: []byte(text)}
	}
	return Machine{Root: root, DataDir: t.TempDir()}
}

func TestCapacityAndAllocatable(t *testing.T) {
	m := host(t)
	if s := m.System(); s.OSImage != "Debian 12" || s.SystemUUID != "abc" {
		t.Errorf("got %+v", s)
	}
	capacity, err := m.Capacity()
	if err != nil {
		t.Fatal(err)
	}
	reserved := v1.ResourceList{v1.ResourceCPU: resource.MustParse("500m"), PID: resource.MustParse("2000")}
	left := Less(capacity, reserved, HugePages(capacity))
	for name, want := range map[v1.ResourceName]string{
		"cpu": "6500m", "memory": "3Gi", "hugepages-2Mi": "1Gi", PID: "0", "ephemeral-storage": capacity.StorageEphemeral().String(),
	} {
		if got := left[name]; got.String() != want {
			t.Errorf("%s: got %v, want %s", name, &got, want)
		}
	}
}

func TestUserNamespace(t *testing.T) {
	for idMap, want := range map[string]bool{"         0          0 4294967295\n": false, "0 1000 1\n1 100000 65536\n": true, "": true} {
		m := Machine{Root: fstest.MapFS{"proc/self/uid_map": {Data: []byte(idMap)}}}
		if got := *m.System().RunningInUserNamespace; got != want {
			t.Errorf("%q: got %t", idMap, got)
		}
	}
}

func ips(text string) (list []netip.Addr) {
	for word := range strings.FieldsSeq(text) {
		list = append(list, netip.MustParseAddr(word))
	}
	return list
}

type network struct {
	named, routed string
	lookupError   error
}

func (*network) Local() ([]netip.Addr, error) {
	return ips("127.0.1.1 fe80::1 2001:db8::1 192.0.2.1 192.0.2.2"), nil
}

func (n *network) Lookup(context.Context, string) ([]netip.Addr, error) {
	return ips(n.named), n.lookupError
}

func (n *network) Routed(netip.Addr) (netip.Addr, error) { return netip.ParseAddr(n.routed) }

func TestFindAddress(t *testing.T) {
	for _, c := range []struct{ name, given, named, routed, want string }{
		{"node", "", "2001:db8::1 ::ffff:192.0.2.1", "192.0.2.2", "[192.0.2.1]"},
		{"node", "::", "192.0.2.1 2001:db8::1", "192.0.2.2", "[2001:db8::1]"},
		{"node", "0.0.0.0", "2001:db8::1", "192.0.2.2", "[2001:db8::1]"},
		{"node", "", "127.0.1.1 fe80::1 198.51.100.1", "192.0.2.2", "[192.0.2.2]"},
		{"198.51.100.1", "", "192.0.2.1", "192.0.2.2", "[198.51.100.1]"},
		{"198.51.100.1", "192.0.2.1", "", "", "[192.0.2.1]"},
		{"node", "", "", "", "give --node-ip"},
		{"node", "198.51.100.1", "", "", "no interface"},
		{"node", "127.0.1.1", "", "", "loopback"},
		{"node", "224.0.0.1", "", "", "multicast"},
	} {
		f := AddressFinder{Network: &network{named: c.named, routed: c.routed}, Name: c.name, Given: ips(c.given)}
		if got := fmt.Sprint(f.Find(t.Context())); !strings.Contains(got, c.want) {
			t.Errorf("%v: got %s", c, got)
		}
	}
}

func TestOutageOfDNSDoesNotMoveTheNode(t *testing.T) {
	host := &network{routed: "192.0.2.2"}
	f := AddressFinder{Network: host, Name: "node"}
	for _, step := range []struct {
		named string
		err   error
		want  string
	}{{"192.0.2.1", nil, "192.0.2.1"}, {"", &net.DNSError{IsTimeout: true}, "192.0.2.1"}, {"", &net.DNSError{IsNotFound: true}, "192.0.2.2"}} {
		host.named, host.lookupError = step.named, step.err
		if got, err := f.Find(t.Context()); !slices.Equal(got, ips(step.want)) {
			t.Errorf("%v: got %v, %v", step, got, err)
		}
	}
}

func TestAnyAddressNeedsNoRoute(t *testing.T) {
	if got, _ := AnyAddress(&network{}); got.String() != "192.0.2.1" {
		t.Errorf("got %v", got)
	}
}
