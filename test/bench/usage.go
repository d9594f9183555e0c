package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/test/lab"
)

// usage is what one process has used, without its children.
type usage struct {
	at       time.Time
	cpu      time.Duration
	resident int
}

func (u usage) millicoresSince(before usage) float64 {
	return 1000 * float64(u.cpu-before.cpu) / float64(u.at.Sub(before.at))
}

// usageOf returns nothing for a process that does not run.
func usageOf(p *lab.Process) (usage, error) {
	if p == nil || !p.Running() {
		return usage{}, nil
	}
	return usageOfPID(p.PID())
}

func usageOfAll(pids []int) (sum usage, _ error) {
	for _, pid := range pids {
		one, err := usageOfPID(pid)
		if err != nil {
			return sum, fmt.Errorf("process %d: %w", pid, err)
		}
		sum = usage{one.at, sum.cpu + one.cpu, sum.resident + one.resident}
	}
	return sum, nil
}

// proportionalSize returns the bytes that processes hold, with a shared page divided among its users.
func proportionalSize(pids []int) (sum int, _ error) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		var kibibytes int
		_, rest, _ := strings.Cut(string(text), "\nPss:")
		if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
			return 0, fmt.Errorf("the PSS of process %d: %w", pid, err)
		}
		sum += kibibytes << 10
	}
	return sum, nil
}

func usageOfPID(pid int) (usage, error) {
	// This is clock_getcpuclockid(3). The ticks in /proc are too coarse for an idle process.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return usage{}, err
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return usage{}, err
	}
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	return usage{time.Now(), time.Duration(cpu.Nano()), pages * os.Getpagesize()}, err
}

// machineCPU returns how long the processors have been busy, to the nearest tick.
func machineCPU() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system, idle, waiting, hard, soft int64
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &hard, &soft)
	return time.Duration(user+nice+system+hard+soft) * 10 * time.Millisecond, err
}
