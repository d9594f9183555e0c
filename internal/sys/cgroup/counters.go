package cgroup

import (
	"strings"
	"time"
)

// Tick is the unit of the CPU times in /proc/stat.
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
