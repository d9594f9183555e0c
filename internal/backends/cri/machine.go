package cri

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// machine is what the backend needs of the kernel and of the host's files.
type machine struct {
	// root is where /proc, /sys, /run and /etc are.
	root              string
	goos              string
	cgroups           *cgroup.FS
	memory, swap      int64
	selinux, appArmor bool
	limitsSwap        bool
	// hugePageSizes is empty if huge pages cannot be limited.
	hugePageSizes []int64
	maskedPaths   []string

	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	mounter poddir.Mounter
}

func inspectMachine(root string) *machine {
	m := &machine{
		root:    root,
		goos:    runtime.GOOS,
		dial:    new(net.Dialer).DialContext,
		mounter: poddir.Kernel{},
	}
	m.cgroups = cgroup.OpenFS(m.path("sys/fs/cgroup"))
	m.limitsSwap = m.cgroups.LimitsSwap()
	kilobytes := cgroup.Counters(m.path("proc/meminfo"))
	m.memory, m.swap = int64(kilobytes["MemTotal"])<<10, int64(kilobytes["SwapTotal"])<<10
	m.selinux = exists(m.path("sys/fs/selinux/enforce"))
	m.appArmor = m.read("sys/module/apparmor/parameters/enabled") == "Y" && exists(m.path("sys/kernel/security/apparmor"))
	if m.cgroups.Has("hugetlb") {
		for _, dir := range m.glob("sys/kernel/mm/hugepages/*") {
			var kilobytes int64
			if _, err := fmt.Sscanf(filepath.Base(dir), "hugepages-%dkB", &kilobytes); err == nil {
				m.hugePageSizes = append(m.hugePageSizes, kilobytes<<10)
			}
		}
	}
	m.maskedPaths = append([]string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
		"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats",
		"/sys/devices/virtual/powercap", "/sys/firmware",
	}, m.glob("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle")...)
	return m
}

func (m *machine) checkOS() error {
	if m.goos != "linux" {
		return fmt.Errorf("containers need Linux, and this is %s", m.goos)
	}
	return nil
}

// sockets returns the endpoint, or without one the usual sockets.
func (m *machine) sockets(endpoint string) []string {
	if endpoint != "" {
		return []string{endpoint}
	}
	return []string{
		m.path("run/containerd/containerd.sock"),
		m.path("run/crio/crio.sock"),
		m.path("run/k3s/containerd/containerd.sock"),
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.root, name) }

// read returns a file's text, or nothing if the kernel does not offer it.
func (m *machine) read(name string) string {
	text, _ := os.ReadFile(m.path(name))
	return strings.TrimSpace(string(text))
}

// glob returns absolute paths as the machine sees them.
func (m *machine) glob(pattern string) []string {
	paths, _ := filepath.Glob(m.path(pattern))
	for i, path := range paths {
		paths[i] = filepath.Join("/", strings.TrimPrefix(path, m.root))
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
