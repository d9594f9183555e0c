// Package process reads the process table of Linux and macOS, and kills processes by it.
package process

import (
	"bytes"
	"errors"
	"os"
	"syscall"
)

// Process is an entry of the system's process table.
type Process struct {
	PID, Parent, Session int
	// Dead is set for one that only waits to be reaped.
	Dead bool
	// The rest is known only on Linux. Exiting is set from when the kernel begins to end it. The
	// first process of a PID namespace stays so until all the others have been reaped.
	Exiting bool
	// Ticks is when it began, since boot, and CPUTicks includes the children that it has waited for.
	Ticks, CPUTicks, ResidentPages uint64
}

// HasInEnv reports whether the process was started with an entry NAME=VALUE in its environment.
func (p Process) HasInEnv(entry string) bool {
	return bytes.Contains(environmentOf(p.PID), []byte(entry+"\x00"))
}

// KillEach kills every other process that matches, and counts those that it
// killed and those that it may not.
func KillEach(matches func(Process) bool) (killed, refused int) {
	for _, p := range All() {
		if p.PID == os.Getpid() || !matches(p) {
			continue
		}
		// On Linux the handle stays with one process, so checking again after taking it
		// rules out a reused PID.
		handle, _ := os.FindProcess(p.PID)
		if now, ok := Describe(p.PID); ok && matches(now) {
			if err := handle.Kill(); err == nil {
				killed++
			} else if errors.Is(err, syscall.EPERM) {
				refused++
			}
		}
		_ = handle.Release()
	}
	return killed, refused
}
