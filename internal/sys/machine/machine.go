// Package machine reads what a Linux host has.
package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/base/version"
)

// PID names process IDs among reserved resources. It is no part of a Node's status.
const PID v1.ResourceName = "pid"

// Machine reads one host.
type Machine struct {
	// Root is the host's root directory.
	Root fs.FS
	// DataDir is on the filesystem that holds pods' data.
	DataDir string
}

func (m Machine) text(path string) string {
	data, _ := fs.ReadFile(m.Root, path) // What a host lacks is left blank.
	return strings.TrimSpace(string(data))
}

func (m Machine) number(path string) int64 {
	n, _ := strconv.ParseInt(m.text(path), 10, 64)
	return n
}

// System identifies the host. It leaves the container runtime out.
func (m Machine) System() v1.NodeSystemInfo {
	info := v1.NodeSystemInfo{
		MachineID:       cmp.Or(m.text("etc/machine-id"), m.text("var/lib/dbus/machine-id")),
		BootID:          m.text("proc/sys/kernel/random/boot_id"),
		KernelVersion:   m.text("proc/sys/kernel/osrelease"),
		Swap:            m.swap(),
		OSImage:         "Unknown",
		KubeletVersion:  version.Kubernetes,
		OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
	}
	info.RunningInUserNamespace = new(m.inUserNamespace())
	info.SystemUUID = cmp.Or(m.text("sys/class/dmi/id/product_uuid"), info.MachineID)
	for line := range strings.Lines(cmp.Or(m.text("etc/os-release"), m.text("usr/lib/os-release"))) {
		if name, ok := strings.CutPrefix(line, "PRETTY_NAME="); ok {
			info.OSImage = strings.Trim(name, "\"'\r\n")
		}
	}
	return info
}

// inUserNamespace goes by the ID map, which in the first namespace has every ID.
func (m Machine) inUserNamespace() bool {
	data, err := fs.ReadFile(m.Root, "proc/self/uid_map")
	return err == nil && strings.Join(strings.Fields(string(data)), " ") != "0 0 4294967295"
}

// HasCgroupV1 reports whether the host's controllers are on cgroup v1.
func (m Machine) HasCgroupV1() bool {
	_, err := fs.Stat(m.Root, "sys/fs/cgroup/cgroup.controllers")
	return err != nil
}

// ShareWithContainers lets containers make sockets in a directory, on a host that has SELinux.
func (m Machine) ShareWithContainers(dir string) error {
	if m.text("sys/fs/selinux/enforce") == "" {
		return nil
	}
	return unix.Setxattr(dir, "security.selinux", []byte("system_u:object_r:container_file_t:s0"), 0)
}

// Capacity returns the CPUs, memory, huge pages, storage and process IDs.
func (m Machine) Capacity() (v1.ResourceList, error) {
	memory, err := m.Memory()
	if err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(m.DataDir, &disk); err != nil {
		return nil, fmt.Errorf("measure %s: %w", m.DataDir, err)
	}
	capacity := v1.ResourceList{
		v1.ResourceCPU:              *resource.NewQuantity(m.cpus(), resource.DecimalSI),
		v1.ResourceMemory:           *resource.NewQuantity(memory, resource.BinarySI),
		v1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk.Blocks*uint64(disk.Bsize)), resource.DecimalSI),
		PID:                         *resource.NewQuantity(m.maxProcesses(), resource.DecimalSI),
	}
	for name, bytes := range m.hugePages("sys/kernel/mm/hugepages") {
		capacity[name] = *resource.NewQuantity(int64(bytes), resource.BinarySI)
	}
	return capacity, nil
}

// hugePages returns the bytes in each of a directory's pools.
func (m Machine) hugePages(dir string) map[v1.ResourceName]uint64 {
	sizes := map[v1.ResourceName]uint64{}
	pools, _ := fs.ReadDir(m.Root, dir) // A kernel may have none.
	for _, pool := range pools {
		var kib int64
		if _, err := fmt.Sscanf(pool.Name(), "hugepages-%dkB", &kib); err == nil {
			name := v1.ResourceHugePagesPrefix + resource.NewQuantity(kib<<10, resource.BinarySI).String()
			sizes[v1.ResourceName(name)] = uint64(m.number(dir+"/"+pool.Name()+"/nr_hugepages") * kib << 10)
		}
	}
	return sizes
}

// cpus counts the host's processors, not those that the agent is confined to.
func (m Machine) cpus() int64 {
	return int64(cmp.Or(len(m.list("sys/devices/system/cpu/online")), runtime.NumCPU()))
}

// Memory returns the bytes that the machine has.
func (m Machine) Memory() (int64, error) {
	var kib int64
	if _, err := fmt.Sscanf(m.text("proc/meminfo"), "MemTotal: %d kB", &kib); err != nil {
		return 0, errors.New("/proc/meminfo cannot be read; a cluster node needs Linux")
	}
	return kib << 10, nil
}

func (m Machine) maxProcesses() int64 {
	return min(m.number("proc/sys/kernel/pid_max"), m.number("proc/sys/kernel/threads-max"))
}

// Less returns a capacity less what is reserved, and never less than nothing.
func Less(capacity v1.ResourceList, reserved ...v1.ResourceList) v1.ResourceList {
	left := capacity.DeepCopy()
	for name, quantity := range left {
		for _, list := range reserved {
			quantity.Sub(list[name])
		}
		if quantity.Sign() < 0 {
			quantity.Set(0)
		}
		left[name] = quantity
	}
	return left
}

// HugePages returns the memory that is set aside as huge pages.
func HugePages(capacity v1.ResourceList) v1.ResourceList {
	var total resource.Quantity
	for name, quantity := range capacity {
		if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			total.Add(quantity)
		}
	}
	return v1.ResourceList{v1.ResourceMemory: total}
}
