// Package backend is the contract between keelet and whatever runs its
// containers.
//
// A backend works at the level of sandboxes and containers. It holds no policy:
// restarts, ordering, probes, hooks and deadlines are decided by the caller. It
// need not be local: it is given specs and file contents, and puts them in place
// itself.
//
// Every method may be called concurrently, for one pod or for many, and must
// return soon after its context ends. Every method that changes something is
// keyed by an identity that the caller chose beforehand, and is safe to repeat,
// from another process too: a repeat finishes or reports the first call's work
// and never does it twice. Errors are classed; see [Class].
//
// Pods, containers and file contents passed in are shared and must not be
// modified, nor may values be modified once they have been returned.
package backend

import (
	"context"
	"time"
)

// Backend runs sandboxes and containers. The other interfaces in this package
// are optional additions to it, which [As] finds. See [Wrapper] to add to a backend.
type Backend interface {
	// Info describes the runtime and its health. It fails while the runtime is
	// out of reach.
	Info(ctx context.Context) (Info, error)

	// List returns every pod of which anything is left, if only a directory. It
	// should be cheap, and must not wait on any one container. So it may leave
	// out all but each object's identity, ID, State and Origin.
	List(ctx context.Context) ([]Pod, error)

	// Inspect returns all that is known of one pod, in full detail. What it
	// omits does not exist. A pod of which nothing is left is an empty Pod and
	// no error.
	Inspect(ctx context.Context, pod PodRef) (Pod, error)

	// SetVolume puts a volume in place, or atomically replaces its files under
	// running containers. It may come before, during or after RunSandbox.
	SetVolume(ctx context.Context, spec VolumeSpec) error

	// RunSandbox creates a sandbox and returns it in full detail. If the key
	// exists already it returns that sandbox, even one that has stopped.
	RunSandbox(ctx context.Context, spec SandboxSpec) (Sandbox, error)

	// StopSandbox kills what still runs in a sandbox and frees its network.
	// An absent sandbox is a success.
	StopSandbox(ctx context.Context, key SandboxKey) error

	// RemoveSandbox removes a stopped sandbox and the containers in it. An
	// absent sandbox is a success.
	RemoveSandbox(ctx context.Context, key SandboxKey) error

	// CreateContainer prepares a container and runs nothing. If the key exists
	// already it returns that container as it now is. It fails with [ErrAbsent]
	// if the sandbox or the image has gone.
	CreateContainer(ctx context.Context, spec ContainerSpec) (Container, error)

	// StartContainer starts a created container and returns it in full detail,
	// running or already exited. A container is started at most once: a repeat
	// only reports it. A command that cannot be run, as in a sandbox that has
	// stopped, is no error but an exit, with code 128 and reason "StartError".
	// It fails with [ErrAbsent] if the container has gone.
	StartContainer(ctx context.Context, key ContainerKey) (Container, error)

	// StopContainer signals a container, kills it at the deadline, and returns
	// it in full detail once it has exited. One that never started is returned
	// as it is. To bring a deadline forward, the caller cancels the call and
	// makes another. It fails with [ErrAbsent] if the container has gone.
	StopContainer(ctx context.Context, key ContainerKey, deadline time.Time) (Container, error)

	// RemoveContainer removes a container and its logs, and kills it if it
	// runs. After a success no earlier StartContainer can take effect. An absent
	// container is a success.
	RemoveContainer(ctx context.Context, key ContainerKey) error

	// ReleasePod frees the volumes and the resources of a pod whose sandboxes
	// have stopped. Exited containers and their logs stay readable.
	ReleasePod(ctx context.Context, pod PodRef) error

	// RemovePod removes what is left of a pod once its sandboxes have gone.
	// Afterwards List no longer names it. It never deletes through a mount.
	RemovePod(ctx context.Context, pod PodRef) error
}

// Info describes a runtime.
type Info struct {
	// Name and Version appear in the node's status as name://version.
	Name, Version string
	// NotReady says why the runtime can run nothing. It is empty if it can.
	NotReady string
	// NetworkNotReady says why only pods on the host's network can run. It is
	// empty if all can. It goes into the Node's condition; RunSandbox must itself
	// fail for the other pods.
	NetworkNotReady string
}
