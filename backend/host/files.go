package host

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
)

const (
	privateDir  = 0o700
	privateFile = 0o600
)

// The entries of a pod's directory.
const (
	podFile       = "pod.json" // a podRecord
	volumesDir    = "volumes"
	memoryLink    = "memory" // a link to the pod's directory on a tmpfs
	containersDir = "containers"
)

// The entries of a container's directory.
const (
	containerFile = "container.json" // the backend.Container as created; written last
	unstartedFile = "unstarted"      // empty; while it is there nothing has run
	statusFile    = "status.json"    // a status
	socketFile    = "control.sock"
	logFile       = "output.log"
	rootDir       = "root"
)

type podRecord struct {
	Ref       backend.PodRef
	Sandboxes []sandbox
}

// sandbox is no more than a note that containers may run.
type sandbox struct {
	backend.Sandbox
	BootID string
}

// launch tells a supervisor what to run. It may hold secrets, so it goes through a
// pipe and is never stored.
type launch struct {
	Argv, Env  byteStrings
	Dir        byteString
	StopSignal syscall.Signal
	// Given is the part of Env that came from the spec.
	Given byteStrings
	// Marker is the entry of Env that identifies the container's processes.
	Marker string

	MessageFile byteString
	// MessageFromLog is the termination message policy FallbackToLogsOnError.
	MessageFromLog bool
	LogMaxSize     int64
	LogMaxFiles    int
}

// status is what a supervisor knows of its container.
type status struct {
	// Session is the supervisor's PID, and the session of the container's processes.
	Session   int
	StartedAt time.Time
	Exit      *backend.Exit
}

// writeJSON replaces a file atomically. It does not sync: what a power cut may
// lose describes processes that the cut has ended.
func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, privateFile); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return *new(T), fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// checkName refuses a name that would not be exactly one element of a path.
func checkName(what, name string) error {
	if name == "." || !filepath.IsLocal(name) || strings.ContainsAny(name, "/\x00") {
		return backend.Errorf(backend.ErrPermanent, "%s %q cannot name a directory", what, name)
	}
	return nil
}

// retryable classes the error of a step that changed nothing which matters.
func retryable(err error) error {
	if err == nil || backend.ClassOf(err) != backend.ErrUnknown {
		return err
	}
	return &backend.Error{Class: backend.ErrRetry, Err: err}
}
