package cgroup

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// The kernel's bounds, and its default period in microseconds.
const (
	minShares     = 2
	maxShares     = 262144
	minQuota      = 1000
	maxPids       = 1 << 22
	defaultPeriod = 100000
	// Version 1 shows "no memory limit" as a number just below 1<<63.
	noMemoryLimit = 1 << 62
)

// Unbounded lifts a limit for which zero has another meaning.
const Unbounded = math.MaxInt64

// Limits bounds a group. Zero means no bound, and for Shares and MemoryHigh no change.
type Limits struct {
	// Shares is the group's weight against its siblings: 1024 for each CPU.
	Shares int64
	// Quota is the CPU time allowed in each Period, both in microseconds.
	Quota, Period int64
	Memory, Pids  int64
	// Version 2 never reclaims a group below MemoryMin, does so last below MemoryLow,
	// and throttles it above MemoryHigh. Version 1 ignores all three.
	MemoryMin, MemoryLow, MemoryHigh int64
	// HugePages holds bytes by page size in bytes.
	HugePages map[int64]int64
	// Requests is what a pod adds to its class.
	Requests Requests
}

// Shares returns the weight for a CPU request.
func Shares(milliCPU int64) int64 {
	const saturated = maxShares * 1000 / 1024
	return max(min(milliCPU, saturated)*1024/1000, minShares)
}

// Quota returns the quota for a CPU limit, or zero for none.
func Quota(milliCPU, period int64) int64 {
	if milliCPU <= 0 {
		return 0
	}
	return max(milliCPU*period/1000, minQuota)
}

// PageSizeName spells a huge page size as the kernel does, such as 2MB.
func PageSizeName(size int64) string {
	switch {
	case size >= 1<<30:
		return fmt.Sprintf("%dGB", size>>30)
	case size >= 1<<20:
		return fmt.Sprintf("%dMB", size>>20)
	}
	return fmt.Sprintf("%dKB", size>>10)
}

// Union returns l, with the looser of each CPU and memory limit of l and other.
func (l Limits) Union(other Limits) Limits {
	looser := func(a, b int64) int64 {
		if a == 0 || b == 0 {
			return 0
		}
		return max(a, b)
	}
	l.Quota = looser(l.Quota, other.Quota)
	l.Memory = looser(l.Memory, other.Memory)
	return l
}

// weightOf maps shares onto version 2's range of 1 to 10000.
// It is the kubelet's line, and not the library's curve, which is for containers.
func weightOf(shares int64) int64 {
	return 1 + (min(shares, maxShares)-minShares)*9999/(maxShares-minShares)
}

// sharesOf returns the fewest shares that have the given weight.
func sharesOf(weight int64) int64 {
	return minShares + ((weight-1)*(maxShares-minShares)+9998)/9999
}

// Limits returns a group's CPU and memory limits.
func (f *FS) Limits(group string) Limits {
	limits := Limits{Memory: f.memoryLimit(group)}
	if f.unified {
		limits.MemoryMin = positive(readText(f.path("memory", group, "memory.min")))
		limits.MemoryLow = positive(readText(f.path("memory", group, "memory.low")))
		quota, period, _ := strings.Cut(readText(f.path("cpu", group, "cpu.max")), " ")
		limits.Quota, limits.Period = positive(quota), positive(period)
		if weight := positive(readText(f.path("cpu", group, "cpu.weight"))); weight > 0 {
			limits.Shares = sharesOf(weight)
		}
		return limits
	}
	limits.Quota = positive(readText(f.path("cpu", group, "cpu.cfs_quota_us")))
	limits.Period = positive(readText(f.path("cpu", group, "cpu.cfs_period_us")))
	limits.Shares = positive(readText(f.path("cpu", group, "cpu.shares")))
	return limits
}

func (f *FS) memoryLimit(group string) int64 {
	file := "memory.limit_in_bytes"
	if f.unified {
		file = "memory.max"
	}
	if limit := positive(readText(f.path("memory", group, file))); limit < noMemoryLimit {
		return limit
	}
	return 0
}

// positive parses a number. Anything else, "max" and -1 among it, is zero.
func positive(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return max(n, 0)
}
