package cgroup

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
)

// Tick is the unit of the CPU times in cpuacct.stat and /proc/stat.
const Tick = 10 * time.Millisecond

// Counters parses lines that each hold a name and a number, as in memory.stat
// and /proc/meminfo. A file that cannot be read has none.
func Counters(path string) map[string]uint64 {
	counters := map[string]uint64{}
	for line := range strings.Lines(readText(path)) {
		name, rest, _ := strings.Cut(line, " ")
		value, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		counters[strings.TrimSuffix(name, ":")] = uint64(positive(value))
	}
	return counters
}

// Usage measures a group's CPU, memory and processes.
func (f *FS) Usage(group string) backend.Usage {
	usage := backend.Usage{Time: time.Now(), Cgroup: group, CPU: f.cpu(group), Memory: f.Memory(group)}
	if count := readText(f.path("pids", group, "pids.current")); count != "" {
		usage.Processes = new(uint64(positive(count)))
	}
	return usage
}

func (f *FS) cpu(group string) *backend.CPUStats {
	stat := Counters(f.path("cpu", group, "cpu.stat"))
	cpu := &backend.CPUStats{Periods: stat["nr_periods"], ThrottledPeriods: stat["nr_throttled"]}
	if f.unified {
		if len(stat) == 0 {
			return nil
		}
		micro := func(name string) time.Duration { return time.Duration(stat[name]) * time.Microsecond }
		cpu.Total, cpu.User, cpu.System = micro("usage_usec"), micro("user_usec"), micro("system_usec")
		cpu.Throttled = micro("throttled_usec")
		return cpu
	}
	total := readText(f.path("cpuacct", group, "cpuacct.usage"))
	if total == "" {
		return nil
	}
	ticks := Counters(f.path("cpuacct", group, "cpuacct.stat"))
	cpu.Total = time.Duration(positive(total))
	cpu.User, cpu.System = time.Duration(ticks["user"])*Tick, time.Duration(ticks["system"])*Tick
	cpu.Throttled = time.Duration(stat["throttled_time"])
	return cpu
}

// Memory measures a group's memory. It returns nil if the group is absent.
func (f *FS) Memory(group string) *backend.MemoryStats {
	stat := Counters(f.path("memory", group, "memory.stat"))
	if len(stat) == 0 {
		return nil
	}
	number := func(file string) uint64 { return uint64(positive(readText(f.path("memory", group, file)))) }
	memory := &backend.MemoryStats{Limit: uint64(f.memoryLimit(group))}
	prefix := ""
	if f.unified {
		memory.Usage, memory.Swap = number("memory.current"), number("memory.swap.current")
		memory.RSS, memory.Cache = stat["anon"], stat["file"]
	} else {
		prefix = "total_"
		memory.Usage, memory.Swap = number("memory.usage_in_bytes"), stat["total_swap"]
		memory.RSS, memory.Cache = stat["total_rss"], stat["total_cache"]
	}
	memory.WorkingSet = memory.Usage - min(memory.Usage, stat[prefix+"inactive_file"])
	memory.PageFaults, memory.MajorPageFaults = stat[prefix+"pgfault"], stat[prefix+"pgmajfault"]
	return memory
}

// Disks counts a group's traffic by device, which is named as major:minor.
func (f *FS) Disks(group string) []backend.DiskStats {
	// Both versions come down to a device's counters under version 2's names.
	devices := map[string]map[string]uint64{}
	count := func(device, name, value string) {
		if devices[device] == nil {
			devices[device] = map[string]uint64{}
		}
		devices[device][name] = uint64(positive(value))
	}
	if f.unified {
		for line := range strings.Lines(readText(f.path("io", group, "io.stat"))) {
			device, rest, _ := strings.Cut(line, " ")
			for field := range strings.FieldsSeq(rest) {
				name, value, _ := strings.Cut(field, "=")
				count(device, name, value)
			}
		}
	} else {
		for file, unit := range map[string]string{"io_serviced": "ios", "io_service_bytes": "bytes"} {
			path := filepath.Join(f.path("blkio", group), "blkio.throttle."+file+"_recursive")
			for line := range strings.Lines(readText(path)) {
				if fields := strings.Fields(line); len(fields) == 3 && (fields[1] == "Read" || fields[1] == "Write") {
					count(fields[0], strings.ToLower(fields[1][:1])+unit, fields[2])
				}
			}
		}
	}
	var disks []backend.DiskStats
	for _, device := range slices.Sorted(maps.Keys(devices)) {
		c := devices[device]
		if c["rios"]+c["wios"] > 0 {
			disks = append(disks, backend.DiskStats{
				Device: device, Reads: c["rios"], Writes: c["wios"], ReadBytes: c["rbytes"], WriteBytes: c["wbytes"],
			})
		}
	}
	return disks
}
