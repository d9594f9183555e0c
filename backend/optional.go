package backend

import (
	"context"
	"net"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Watcher is optional. It reports changes as they happen; a backend without it
// is polled.
type Watcher interface {
	// Watch calls subscribed once changes are flowing, then changed for each,
	// until the context ends or the stream breaks. Neither callback blocks.
	// Changes may be late, repeated, reordered or lost. It fails with
	// [ErrUnsupported] if the runtime has no stream at present.
	Watch(ctx context.Context, subscribed func(), changed func(Change)) error
}

// Change is an event about one pod.
type Change struct {
	// Pod holds some of the pod's objects, each in full detail. What it omits
	// may still exist.
	Pod Pod
	// Suspect is the ID of a sandbox or container that was removed, or that
	// changed in a way that Pod does not show.
	Suspect string
}

// Admitter is optional. It lets a backend turn a pod down before anything of it
// is made.
type Admitter interface {
	// Admit looks only at the spec, and returns at once. Its error names the
	// field. With [ErrUnsupported] the pod stays Pending; with any other class it
	// fails, with the error's reason.
	Admit(pod *v1.Pod) error
}

// Imager is optional. Without it, every image counts as present.
type Imager interface {
	// FindImage fails with [ErrAbsent] if the image must be pulled first.
	FindImage(ctx context.Context, spec ImageSpec) (Image, error)
	// PullImage fetches an image, or checks that the local copy is current.
	PullImage(ctx context.Context, spec ImageSpec) (Image, error)
}

// ImageSpec names an image for a pod.
type ImageSpec struct {
	// Name is as in the pod's spec.
	Name    string
	Sandbox SandboxSpec
	// Credential is nil for an anonymous pull.
	Credential *Credential
}

// Credential logs in to a registry.
type Credential struct {
	Username, Password, IdentityToken, RegistryToken string
}

// Image is an image that is present.
type Image struct {
	ID   string
	Size uint64
	// UID is the numeric user that the image runs as. If it names its user
	// instead, UID is nil and Username is set. With neither, the agent cannot check
	// the image against runAsNonRoot, and that is left to the backend.
	UID      *int64
	Username string
}

// Commander is optional. Exec probes and exec hooks need it.
type Commander interface {
	// Command runs a command in a running container and waits for it. A command
	// that outlasts a non-zero timeout is killed, and that is a result, not an
	// error. A command that cannot be started fails with [ErrPermanent].
	Command(ctx context.Context, key ContainerKey, argv []string, timeout time.Duration) (CommandResult, error)
}

// CommandResult is how a command ended.
type CommandResult struct {
	Code     int32
	TimedOut bool
	// Stalled is the longest that the runtime left a call unanswered while a command
	// that timed out was running. It is zero if the backend does not measure that.
	Stalled time.Duration
	// Output is stdout and stderr, possibly cut short.
	Output []byte
}

// Prober is optional. It is for backends whose pods the agent cannot reach over
// the network. It replaces the agent's own probes and hooks.
type Prober interface {
	// Probe runs a probe once. An error means that the probe neither passed nor failed.
	Probe(ctx context.Context, key ContainerKey, kind ProbeKind, probe *v1.Probe) (ProbeResult, error)
	// Hook runs an exec or HTTP lifecycle hook.
	Hook(ctx context.Context, key ContainerKey, kind HookKind, hook *v1.LifecycleHandler) error
}

// PodDialer is optional. It is for backends whose pods' addresses have a meaning only on a
// network of their own. The agent's probes and hooks connect through it.
type PodDialer interface {
	// DialPod connects to a pod's address, or to another that a probe or hook names.
	DialPod(ctx context.Context, network, address string) (net.Conn, error)
}

// HookKind names one of a container's two lifecycle hooks.
type HookKind string

// The kinds of hook.
const (
	PostStart HookKind = "PostStart"
	PreStop   HookKind = "PreStop"
)

// ProbeKind names one of a container's three probes.
type ProbeKind string

// The kinds of probe.
const (
	Startup   ProbeKind = "Startup"
	Liveness  ProbeKind = "Liveness"
	Readiness ProbeKind = "Readiness"
)

// ProbeResult is the result of one try.
type ProbeResult struct {
	Passed bool
	// Warning marks a pass that the user should be told of.
	Warning bool
	Output  string
	// Stalled is as in [CommandResult]. A failure while the runtime was stalled for half
	// a second or more does not count.
	Stalled time.Duration
}

// Resizer is optional. It changes CPU and memory in place.
type Resizer interface {
	// Resize gives the pod as a whole, and the listed containers, the resources
	// that the pod's spec now names.
	Resize(ctx context.Context, pod *v1.Pod, containers []ContainerKey) error
}

// HostsSetter is optional. It changes /etc/hosts under running containers. Only
// `keelet run` uses it.
type HostsSetter interface {
	// SetHosts replaces what the pod's containers were given as Hosts in their
	// specs. If none was given any, it does nothing.
	SetHosts(ctx context.Context, pod PodRef, hosts []byte) error
}

// ClaimMounter is optional. It is for a backend that mounts claims itself, such as one whose
// pods run elsewhere. Without it, a backend is given only claims that are a path on this host.
type ClaimMounter interface {
	// MountsClaim reports whether SetVolume is to be given this claim as it is, in
	// [VolumeSpec.Claim]. It returns at once. The backend undoes the mount in ReleasePod.
	MountsClaim(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool
}

// VolumeReader is optional. Variables that come from a file need it.
type VolumeReader interface {
	// ReadVolumeFile returns at most limit bytes of a regular file in an emptyDir
	// volume. No symlink may lead it out of the volume. It fails with [ErrAbsent]
	// if there is no such file.
	ReadVolumeFile(ctx context.Context, pod PodRef, volume, path string, limit int64) ([]byte, error)
}
