package host

import (
	"path/filepath"
	"strings"

	"github.com/keelet/keelet/backend"
)

const privateDir = 0o700

// The entries of a pod's directory.
const (
	podFile       = "pod.json" // a podRecord
	volumesDir    = "volumes"
	memoryLink    = "memory" // a link to the pod's directory on a tmpfs
	containersDir = "containers"
)

// The entries of a container's directory, apart from those of [supervisor.Dir].
const (
	containerFile = "container.json" // the backend.Container as created; written last
	rootDir       = "root"
)

type podRecord struct {
	Ref       backend.PodRef
	Sandboxes []sandbox
}

// sandbox only records that containers may run, since a host process has no namespaces.
type sandbox struct {
	backend.Sandbox
	BootID string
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
