package process

import (
	"bytes"
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// Argument returns the first argument of a process that was started under a program's name.
func (p Process) Argument(program string) (argument string, ok bool) {
	rest, ok := bytes.CutPrefix(commandLineOf(p.PID), []byte(program+"\x00"))
	first, _, _ := bytes.Cut(rest, []byte{0})
	return string(first), ok
}

// Signal sends a signal, unless the process has ended.
func (p Process) Signal(signal syscall.Signal) error {
	// On Linux the handle stays with one process, so checking after taking it rules out a reused PID.
	handle, _ := os.FindProcess(p.PID)
	defer func() { _ = handle.Release() }()
	if !p.isAlive() {
		return os.ErrProcessDone
	}
	return handle.Signal(signal)
}

func (p Process) isAlive() bool {
	now, ok := Describe(p.PID)
	return ok && !now.Dead && now.Ticks == p.Ticks
}

// ChildrenOf returns the living children of some processes.
func ChildrenOf(parents []Process) []Process {
	return slices.DeleteFunc(All(), func(p Process) bool {
		return p.Dead || !slices.ContainsFunc(parents, func(parent Process) bool { return parent.PID == p.Parent && parent.isAlive() })
	})
}

const (
	// stopGrace is for containers whose own grace period is lost.
	stopGrace = 10 * time.Second
	killTime  = 20 * time.Second
)

// AwaitSupervisors waits for processes that end with their last child, and whose children have
// been asked to stop. After a grace period it kills those. It reports whether all have ended.
func AwaitSupervisors(supervisors []Process) bool {
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace+killTime)
	defer cancel()
	deadline := time.Now().Add(stopGrace)
	ended, _ := wait.Retry(ctx, backoff.Sequence{First: 5 * time.Millisecond, Max: 100 * time.Millisecond}, func() (bool, error) {
		if time.Now().After(deadline) {
			for _, child := range ChildrenOf(supervisors) {
				_ = child.Signal(syscall.SIGKILL) // One that stays shows in the result.
			}
		}
		return !slices.ContainsFunc(supervisors, Process.isAlive), nil
	})
	return ended
}
