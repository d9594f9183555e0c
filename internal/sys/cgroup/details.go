package cgroup

import (
	"time"

	"github.com/keelet/keelet/backend"
)

// Details reads a group's settings and lesser figures. It returns nil if the group is absent.
func (f *FS) Details(group string) *backend.GroupDetails {
	if !f.Exists(group) {
		return nil
	}
	number := func(controller, file string) uint64 {
		// Version 1 writes "no limit" as a huge number.
		if n := positive(readText(f.path(controller, group, file))); n < noMemoryLimit {
			return uint64(n)
		}
		return 0
	}
	limits, stat := f.Limits(group), Counters(f.path("memory", group, "memory.stat"))
	d := &backend.GroupDetails{
		CPUShares: uint64(limits.Shares), CPUQuota: time.Duration(limits.Quota) * time.Microsecond, CPUPeriod: time.Duration(limits.Period) * time.Microsecond,
		OOMKills: f.OOMKills(group), Processes: uint64(len(processesIn(f.path("cpu", group)))), MaxThreads: number("pids", "pids.max"),
	}
	if f.unified {
		d.Reservation, d.Peak = uint64(limits.MemoryMin), number("memory", "memory.peak")
		d.Kernel, d.MappedFile, d.ActiveFile, d.InactiveFile = stat["kernel"], stat["file_mapped"], stat["active_file"], stat["inactive_file"]
		d.LimitHits = Counters(f.path("memory", group, "memory.events"))["max"]
		return d
	}
	d.Reservation, d.Peak = number("memory", "memory.soft_limit_in_bytes"), number("memory", "memory.max_usage_in_bytes")
	d.MappedFile, d.ActiveFile, d.InactiveFile = stat["total_mapped_file"], stat["total_active_file"], stat["total_inactive_file"]
	d.Kernel, d.LimitHits = number("memory", "memory.kmem.usage_in_bytes"), number("memory", "memory.failcnt")
	return d
}
