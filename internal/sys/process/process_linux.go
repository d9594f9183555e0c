package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// flagExiting is the kernel's PF_EXITING.
const flagExiting = 0x4

// All returns the process table.
func All() []Process {
	entries, _ := os.ReadDir("/proc")
	var all []Process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := Describe(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

// Describe reports false if there is no such process.
func Describe(pid int) (Process, bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields follow the command's name, which may hold anything.
	fields := string(stat[bytes.LastIndexByte(stat, ')')+1:])
	p, state, group := Process{PID: pid}, "", 0
	_, err := fmt.Sscan(fields, &state, &p.Parent, &group, &p.Session)
	p.Dead = state == "Z"
	all := strings.Fields(fields)
	// The numbers are those of proc_pid_stat(5), where the state is the third.
	field := func(number int) (value uint64) {
		if number-3 < len(all) {
			value, _ = strconv.ParseUint(all[number-3], 10, 64)
		}
		return value
	}
	p.CPUTicks, p.Ticks, p.ResidentPages = field(14)+field(15)+field(16)+field(17), field(22), field(24)
	p.Exiting = field(9)&flagExiting != 0
	return p, err == nil
}

func environmentOf(pid int) []byte {
	env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return env
}

func commandLineOf(pid int) []byte {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return line
}

// Path returns the way to a file as the process sees it, which may be in another mount namespace.
func (p Process) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", p.PID, path) }
