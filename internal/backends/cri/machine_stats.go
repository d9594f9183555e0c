package cri

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/diskusage"
)

// evictionStats measures the machine's memory and processes, from /proc: on cgroup v2
// the root group does not count its memory.
func (m *machine) evictionStats() backend.NodeStats {
	stats := backend.NodeStats{Usage: backend.Usage{Time: time.Now(), Cgroup: "/"}}
	if kilobytes := cgroup.Counters(m.path("proc/meminfo")); len(kilobytes) > 0 {
		used := kilobytes["Active"] + kilobytes["Inactive"] + kilobytes["Unevictable"]
		stats.Memory = &backend.MemoryStats{
			Usage:      used << 10,
			WorkingSet: (used - min(used, kilobytes["Inactive(file)"])) << 10,
			RSS:        kilobytes["AnonPages"] << 10,
			Cache:      (kilobytes["Cached"] + kilobytes["Buffers"]) << 10,
			Swap:       (kilobytes["SwapTotal"] - kilobytes["SwapFree"]) << 10,
			Limit:      kilobytes["MemTotal"] << 10,
			SwapLimit:  new(kilobytes["SwapTotal"] << 10),
		}
		// Before Linux 4.16 only the pool of the default size is shown.
		stats.HugePagePool = max(kilobytes["Hugetlb"], kilobytes["HugePages_Total"]*kilobytes["Hugepagesize"]) << 10
	}
	// The fourth field is running/all.
	if _, after, ok := strings.Cut(m.read("proc/loadavg"), "/"); ok {
		all, _, _ := strings.Cut(after, " ")
		stats.Processes = new(number(all))
	}
	pids, threads := number(m.read("proc/sys/kernel/pid_max")), number(m.read("proc/sys/kernel/threads-max"))
	stats.MaxProcesses = min(cmp.Or(pids, threads), cmp.Or(threads, pids))
	return stats
}

// addActivity adds what the machine has done since it booted.
func (m *machine) addActivity(stats *backend.NodeStats) {
	for line := range strings.Lines(m.read("proc/stat")) {
		switch name, rest, _ := strings.Cut(line, " "); name {
		case "cpu":
			// user, nice, system, idle, iowait, irq, softirq
			if ticks := numbers(rest); len(ticks) >= 7 {
				user := time.Duration(ticks[0]+ticks[1]) * cgroup.Tick
				system := time.Duration(ticks[2]+ticks[5]+ticks[6]) * cgroup.Tick
				stats.CPU = &backend.CPUStats{Total: user + system, User: user, System: system}
			}
		case "btime":
			stats.BootedAt = time.Unix(int64(number(rest)), 0)
		default:
			if strings.HasPrefix(name, "cpu") {
				stats.Cores++
			}
		}
	}
	if stats.Memory != nil {
		events := cgroup.Counters(m.path("proc/vmstat"))
		stats.Memory.PageFaults, stats.Memory.MajorPageFaults = events["pgfault"], events["pgmajfault"]
	}
}

// interfaces counts the traffic in a process's network namespace, the interface
// of the default route first. The host's ends of pods' links are left out.
func (m *machine) interfaces(process string) []backend.InterfaceStats {
	preferred := "eth0"
	for line := range strings.Lines(m.read("proc/" + process + "/net/route")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == "00000000" {
			preferred = fields[0]
			break
		}
	}
	var all []backend.InterfaceStats
	for line := range strings.Lines(m.read("proc/" + process + "/net/dev")) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		n := numbers(rest)
		isPodLink := name != preferred && strings.HasPrefix(name, "veth")
		if len(n) < 12 || name == "lo" || isPodLink {
			continue
		}
		stats := backend.InterfaceStats{
			Name:        name,
			Received:    backend.Traffic{Bytes: n[0], Packets: n[1], Errors: n[2], Dropped: n[3]},
			Transmitted: backend.Traffic{Bytes: n[8], Packets: n[9], Errors: n[10], Dropped: n[11]},
		}
		if name == preferred {
			all = slices.Insert(all, 0, stats)
		} else {
			all = append(all, stats)
		}
	}
	return all
}

func (m *machine) disks(group string) []backend.DiskStats {
	disks := m.cgroups.Disks(group)
	for i := range disks {
		disks[i].Device = cmp.Or(m.deviceName(disks[i].Device), disks[i].Device)
	}
	return disks
}

// deviceName turns major:minor into a path, if it is a block device.
func (m *machine) deviceName(numbers string) string {
	for line := range strings.Lines(m.read("sys/dev/block/" + numbers + "/uevent")) {
		if name, ok := strings.CutPrefix(line, "DEVNAME="); ok {
			return "/dev/" + strings.TrimSpace(name)
		}
	}
	return ""
}

// filesystem measures the file system that holds dir, and names its device.
func (m *machine) filesystem(dir string) *backend.FilesystemStats {
	stats := diskusage.Filesystem(dir)
	var file unix.Stat_t
	if stats != nil && unix.Stat(dir, &file) == nil {
		device := uint64(file.Dev) //nolint:unconvert // Dev is narrower on macOS.
		stats.Device = m.deviceName(fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)))
	}
	return stats
}

// number parses a counter of the kernel's. What is not one counts as zero.
func number(text string) uint64 {
	n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	return n
}

func numbers(text string) []uint64 {
	var all []uint64
	for field := range strings.FieldsSeq(text) {
		all = append(all, number(field))
	}
	return all
}
