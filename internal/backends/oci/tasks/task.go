//go:build linux

package tasks

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/process"
)

// The entries of a bundle, and of the directory of a command that is run in its container.
const (
	// SpecFile is the OCI spec, which the caller writes.
	SpecFile   = "config.json"
	socketFile = "control.sock"
	statusFile = "status.json"
	stdoutFile = "stdout"
	stderrFile = "stderr"
	// spoolSuffix follows the name of each output.
	spoolSuffix   = ".spool"
	consoleFile   = "console.sock"
	processFile   = "process.json"
	signalledFile = "signalled"
	pidFile       = "pid"
	messageFile   = "runtime.log"
)

// Task describes a container to a supervisor. It holds no secret.
type Task struct {
	ID      string
	Runtime Runtime
	// Bundle is a directory in memory, and Dir one on disk, which gets a copy of the status.
	Bundle, Dir string
	// Log is empty if the output is of no interest.
	Log                   string
	TTY, Stdin, StdinOnce bool
	// Cgroup is empty if the container has none of its own.
	Cgroup string
	// SharesPIDs says that its other processes do not end with its first.
	SharesPIDs bool
}

func (t Task) path(entry string) string { return filepath.Join(t.Bundle, entry) }

func (t Task) statusOnDisk() string { return filepath.Join(t.Dir, statusFile) }

// Status is what is known of a container's first process. It is zero until that may have run.
type Status struct {
	PID int
	// Ticks is when the process began, since boot. It tells the process from a later one with its PID.
	Ticks     uint64
	StartedAt time.Time
	Exit      *backend.Exit
	// Reaped is the exit, from when it is known until the rest of the container has gone.
	Reaped *backend.Exit `json:",omitzero"`
	// OOMKillsBefore is the count of the pod's cgroup at the start.
	OOMKillsBefore uint64 `json:",omitzero"`
}

// IsRunning reports whether the process has started and not exited.
func (s Status) IsRunning() bool { return s.PID != 0 && s.Exit == nil }

// IsAlive asks the kernel, and so knows of an exit that has not been reported yet.
func (s Status) IsAlive() bool {
	now, ok := process.Describe(s.PID)
	return s.IsRunning() && ok && !now.Exiting && now.Ticks == s.Ticks
}

// ReadStatus returns the status that was recorded last.
func (t Task) ReadStatus() Status {
	status, err := jsonfile.Read[Status](t.path(statusFile))
	if err != nil {
		status, _ = jsonfile.Read[Status](t.statusOnDisk())
	}
	return status
}

// writeStatus writes to memory first, which works on a full disk too.
func (t Task) writeStatus(status Status) error {
	return errors.Join(jsonfile.Write(t.path(statusFile), status), jsonfile.Write(t.statusOnDisk(), status))
}

// unknownExit is containerd's for a container that it has lost.
func unknownExit(message string) *backend.Exit {
	return &backend.Exit{Code: 255, Reason: backend.ReasonUnknown, Message: message, FinishedAt: time.Now()}
}
