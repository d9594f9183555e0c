package supervisor

import (
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
)

// Spec tells a supervisor what to run. It may hold secrets, so it goes through a
// pipe and is never stored.
type Spec struct {
	Argv, Env  ByteStrings
	Dir        ByteString
	StopSignal syscall.Signal
	// Given is the part of Env that came from the spec.
	Given ByteStrings
	// Marker is the entry of Env that identifies the container's processes.
	Marker string

	// MessageFile is where the container leaves its termination message, if anywhere.
	MessageFile ByteString
	// MessageFromLog is the termination message policy FallbackToLogsOnError.
	MessageFromLog bool
	LogMaxSize     int64
	LogMaxFiles    int
}

// Status is what a supervisor knows of its container.
type Status struct {
	// Session is the supervisor's PID, and the session of the container's processes.
	Session   int
	StartedAt time.Time
	Exit      *backend.Exit
}

// Exit codes, as container runtimes give them.
const (
	// StartErrorCode is that of a container that could not start.
	StartErrorCode = 128
	// SignalBase plus a signal's number is that of a process which the signal ended.
	SignalBase = 128
)

// ExitCode returns the code of a process that has ended, as a shell shows it.
func ExitCode(how syscall.WaitStatus) int32 {
	if how.Signaled() {
		return SignalBase + int32(how.Signal())
	}
	return int32(how.ExitStatus())
}

// StartError returns the exit of a container that could not start.
func StartError(message string) *backend.Exit {
	return &backend.Exit{Code: StartErrorCode, Reason: "StartError", Message: message, FinishedAt: time.Now()}
}

func lookUp(env []string, name string) (value string, ok bool) {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
