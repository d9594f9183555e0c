//go:build linux

package service

import (
	"fmt"
	"os"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/process"
)

// mountNamespaceOf returns "" for a process that has gone, or is another user's.
func mountNamespaceOf(pid int) string {
	name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	return name
}

// usageByMountNamespace measures containers that have no cgroups, as the sums of their processes.
// Memory that those share counts once for each.
func usageByMountNamespace() map[string]backend.Usage {
	sums := map[string]backend.Usage{}
	for _, p := range process.All() {
		namespace := mountNamespaceOf(p.PID)
		if namespace == "" {
			continue
		}
		usage, seen := sums[namespace]
		if !seen {
			usage = backend.Usage{Time: time.Now(), CPU: &backend.CPUStats{}, Memory: &backend.MemoryStats{}}
			sums[namespace] = usage
		}
		usage.CPU.Total += time.Duration(p.CPUTicks) * cgroup.Tick
		usage.Memory.RSS += p.ResidentPages * uint64(os.Getpagesize())
		usage.Memory.Usage, usage.Memory.WorkingSet = usage.Memory.RSS, usage.Memory.RSS
	}
	return sums
}
