package machine

import (
	"net/netip"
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

func TestChooseAddress(t *testing.T) {
	ips := func(texts ...string) (list []netip.Addr) {
		for _, text := range texts {
			list = append(list, netip.MustParseAddr(text))
		}
		return list
	}
	local, routed := ips("2001:db8::1", "192.0.2.1", "192.0.2.2"), ips("::ffff:192.0.2.2")
	for _, c := range []struct {
		family string
		named  []netip.Addr
		want   string
	}{
		{"0.0.0.0", ips("2001:db8::1", "192.0.2.1"), "192.0.2.1"},
		{"::", ips("192.0.2.1", "2001:db8::1"), "2001:db8::1"},
		{"0.0.0.0", ips("127.0.1.1", "198.51.100.1"), "192.0.2.2"},
	} {
		if got, _ := choose(ips(c.family)[0], local, c.named, routed); got.String() != c.want {
			t.Errorf("%v: got %v", c, got)
		}
	}
}
