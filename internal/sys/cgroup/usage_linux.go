package cgroup

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/keelet/keelet/backend"
)

// Usage measures a group's CPU, memory, huge pages and processes, and its pressure.
func (f *FS) Usage(group string) backend.Usage {
	usage := backend.Usage{Time: time.Now(), Cgroup: group, CPU: f.cpu(group), Memory: f.Memory(group)}
	if stats := f.stats(group, cgroups.Pids, "pids"); stats != nil && exists(f.path("pids", group, "pids.current")) {
		usage.Processes = new(stats.PidsStats.Current)
	}
	usage.IOPressure, usage.HugePages = f.ioPressure(group), f.hugePages(group)
	return usage
}

// stats reads one controller, so that a fault in it costs no other figure.
func (f *FS) stats(group string, id cgroups.Controller, controllers ...string) *cgroups.Stats {
	manager, err := f.manager(group, false, controllers...)
	if err != nil {
		return nil
	}
	stats, err := manager.Stats(&cgroups.StatsOptions{Controllers: id})
	if err != nil {
		return nil
	}
	return stats
}

func (f *FS) cpu(group string) *backend.CPUStats {
	stats, file := f.stats(group, cgroups.CPU, "cpu", "cpuacct"), "cpuacct.usage"
	if f.unified {
		file = "cpu.stat"
	}
	// The library gives zeros for a group that has gone, which would read as a reset.
	if stats == nil || !exists(f.path("cpuacct", group, file)) {
		return nil
	}
	used, throttled := stats.CpuStats.CpuUsage, stats.CpuStats.ThrottlingData
	return &backend.CPUStats{
		Total: time.Duration(used.TotalUsage), User: time.Duration(used.UsageInUsermode), System: time.Duration(used.UsageInKernelmode),
		Periods: throttled.Periods, ThrottledPeriods: throttled.ThrottledPeriods, Throttled: time.Duration(throttled.ThrottledTime),
		Pressure: pressureOf(stats.CpuStats.PSI),
	}
}

// Memory measures a group's memory. It returns nil if the group is absent.
func (f *FS) Memory(group string) *backend.MemoryStats {
	stats := f.stats(group, cgroups.Memory, "memory")
	if stats == nil || len(stats.MemoryStats.Stats) == 0 {
		return nil
	}
	read, counters := &stats.MemoryStats, stats.MemoryStats.Stats
	memory := &backend.MemoryStats{Usage: read.Usage.Usage, Pressure: pressureOf(read.PSI)}
	if read.Usage.Limit < noMemoryLimit {
		memory.Limit = read.Usage.Limit
	}
	prefix := ""
	if f.unified {
		memory.RSS, memory.Cache = counters["anon"], counters["file"]
		// The root group has only the sum of memory and swap.
		memory.Swap = read.SwapUsage.Usage - min(read.SwapUsage.Usage, read.Usage.Usage)
		if limit := read.SwapOnlyUsage.Limit; limit < noMemoryLimit && exists(f.path("memory", group, "memory.swap.max")) {
			memory.SwapLimit = &limit
		}
	} else {
		prefix = "total_"
		memory.RSS, memory.Cache, memory.Swap = counters["total_rss"], counters["total_cache"], counters["total_swap"]
		// Version 1 limits the sum of memory and swap.
		if sum := read.SwapUsage.Limit; sum > 0 && sum < noMemoryLimit {
			memory.SwapLimit = new(sum - min(sum, memory.Limit))
		}
	}
	memory.WorkingSet = memory.Usage - min(memory.Usage, counters[prefix+"inactive_file"])
	memory.PageFaults, memory.MajorPageFaults = counters[prefix+"pgfault"], counters[prefix+"pgmajfault"]
	return memory
}

// OOMKills counts the processes of a group that the kernel has killed for lack of memory.
func (f *FS) OOMKills(group string) uint64 {
	manager, err := f.manager(group, false, "memory")
	if err != nil {
		return 0
	}
	count, _ := manager.OOMKillCount() // A group that has gone has none.
	return count
}

// Pressure returns a group's stalls. Each is nil on version 1, and without CONFIG_PSI.
func (f *FS) Pressure(group string) (cpu, memory, io *backend.Pressure) {
	if !f.unified {
		return nil, nil, nil
	}
	if stats := f.stats(group, cgroups.CPU); stats != nil {
		cpu = pressureOf(stats.CpuStats.PSI)
	}
	if stats := f.stats(group, cgroups.Memory); stats != nil {
		memory = pressureOf(stats.MemoryStats.PSI)
	}
	return cpu, memory, f.ioPressure(group)
}

func (f *FS) ioPressure(group string) *backend.Pressure {
	// With no hierarchy named, version 1 reads nothing.
	if stats := f.stats(group, cgroups.IO); stats != nil {
		return pressureOf(stats.BlkioStats.PSI)
	}
	return nil
}

func pressureOf(psi *cgroups.PSIStats) *backend.Pressure {
	if psi == nil {
		return nil
	}
	stall := func(d cgroups.PSIData) backend.Stall {
		return backend.Stall{Total: time.Duration(d.Total) * time.Microsecond, Avg10: d.Avg10, Avg60: d.Avg60, Avg300: d.Avg300}
	}
	return &backend.Pressure{Some: stall(psi.Some), Full: stall(psi.Full)}
}

func (f *FS) hugePages(group string) map[int64]uint64 {
	if !f.Has("hugetlb") {
		return nil
	}
	stats := f.stats(group, cgroups.HugeTLB, "hugetlb")
	if stats == nil || len(stats.HugetlbStats) == 0 {
		return nil
	}
	used := map[int64]uint64{}
	for name, pages := range stats.HugetlbStats {
		var size int64
		var unit string
		if _, err := fmt.Sscanf(name, "%d%s", &size, &unit); err == nil {
			used[size<<map[string]int{"KB": 10, "MB": 20, "GB": 30}[unit]] = pages.Usage
		}
	}
	return used
}

// Disks counts a group's traffic by device, which is named as major:minor.
func (f *FS) Disks(group string) []backend.DiskStats {
	stats := f.stats(group, cgroups.IO, "blkio")
	if stats == nil {
		return nil
	}
	devices := map[string]backend.DiskStats{}
	count := func(entries []cgroups.BlkioStatEntry, counters func(*backend.DiskStats) (read, written *uint64)) {
		for _, entry := range entries {
			device := fmt.Sprintf("%d:%d", entry.Major, entry.Minor)
			disk := devices[device]
			switch read, written := counters(&disk); entry.Op {
			case "Read":
				*read = entry.Value
			case "Write":
				*written = entry.Value
			}
			disk.Device = device
			devices[device] = disk
		}
	}
	count(stats.BlkioStats.IoServicedRecursive, func(d *backend.DiskStats) (_, _ *uint64) { return &d.Reads, &d.Writes })
	count(stats.BlkioStats.IoServiceBytesRecursive, func(d *backend.DiskStats) (_, _ *uint64) { return &d.ReadBytes, &d.WriteBytes })

	var disks []backend.DiskStats
	for _, device := range slices.Sorted(maps.Keys(devices)) {
		if disk := devices[device]; disk.Reads+disk.Writes > 0 {
			disks = append(disks, disk)
		}
	}
	return disks
}
