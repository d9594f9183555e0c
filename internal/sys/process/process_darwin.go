package process

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// All returns the process table.
func All() []Process {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]Process, len(table))
	for i := range table {
		all[i] = processOf(&table[i])
	}
	return all
}

// Describe reports false if there is no such process.
func Describe(pid int) (Process, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Process{}, false
	}
	return processOf(info), true
}

func processOf(info *unix.KinfoProc) Process {
	const zombie = 5 // SZOMB
	pid := int(info.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return Process{PID: pid, Parent: int(info.Eproc.Ppid), Session: session, Dead: info.Proc.P_stat == zombie}
}

// environmentOf returns the arguments too.
func environmentOf(pid int) []byte {
	env, _ := unix.SysctlRaw("kern.procargs2", pid)
	return env
}

// commandLineOf skips the count of arguments, the program's path and its padding.
func commandLineOf(pid int) []byte {
	all := environmentOf(pid)
	_, rest, _ := bytes.Cut(all[min(4, len(all)):], []byte{0})
	return bytes.TrimLeft(rest, "\x00")
}

// Path returns the way to a file as the process sees it.
func (Process) Path(path string) string { return path }
