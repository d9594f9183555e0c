package cgroup

import (
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
)

func TestDetailsAreTheSameOnBothVersions(t *testing.T) {
	want := &backend.GroupDetails{
		CPUShares: 2598, CPUQuota: 50 * time.Millisecond, CPUPeriod: 100 * time.Millisecond,
		Peak: 900, Kernel: 1, MappedFile: 2, ActiveFile: 3, InactiveFile: 4, LimitHits: 7, OOMKills: 5, Processes: 2,
	}
	for version, files := range map[string]map[string]string{
		"v1": {
			"cpu/g/cpu.shares": "2598", "cpu/g/cpu.cfs_quota_us": "50000", "cpu/g/cpu.cfs_period_us": "100000", "cpu/g/cgroup.procs": "8\n9\n",
			"memory/g/memory.stat":               "total_mapped_file 2\ntotal_active_file 3\ntotal_inactive_file 4\n",
			"memory/g/memory.max_usage_in_bytes": "900", "memory/g/memory.kmem.usage_in_bytes": "1", "memory/g/memory.failcnt": "7",
			"memory/g/memory.soft_limit_in_bytes": "9223372036854771712", "memory/g/memory.oom_control": "under_oom 0\noom_kill 5\n",
			"pids/g/pids.max": "max",
		},
		"v2": {
			"cgroup.controllers": "cpu memory pids", "g/cpu.weight": "100", "g/cpu.max": "50000 100000", "g/cgroup.procs": "8\n9\n",
			"g/memory.stat": "kernel 1\nfile_mapped 2\nactive_file 3\ninactive_file 4\n", "g/memory.peak": "900", "g/memory.min": "0",
			"g/memory.events": "max 7\noom 1\noom_kill 5\n", "g/pids.max": "max",
		},
	} {
		f := plainFS(t, files)
		equal(t, version, f.Details("/g"), want)
		equal(t, version+", absent", f.Details("/other"), nil)
	}
}
