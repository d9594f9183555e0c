package backend

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodRef identifies a pod. The UID alone is unique; the names are there because
// runtimes and log directories use them. They are empty for a pod that List
// found by its UID only.
type PodRef struct {
	UID             types.UID
	Namespace, Name string
}

// RefOf returns a pod's identity.
func RefOf(pod *v1.Pod) PodRef {
	return PodRef{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name}
}

// String returns namespace/name.
func (r PodRef) String() string { return r.Namespace + "/" + r.Name }

// SandboxKey identifies one sandbox of a pod.
type SandboxKey struct {
	Pod     PodRef
	Attempt uint32
}

// ContainerKey identifies one run of a container. Attempts keep rising across
// sandboxes, and the attempt is the container's restart count.
type ContainerKey struct {
	Pod     PodRef
	Name    string
	Attempt uint32
}

// Pod is what a backend holds of one pod, in no particular order.
type Pod struct {
	Ref        PodRef
	Sandboxes  []Sandbox
	Containers []Container
	// Traces gives, by container name, the highest attempt that left a trace
	// which outlives the container, such as a log file. Only Inspect fills it.
	Traces map[string]uint32
}

// Sandbox is the state of a sandbox.
type Sandbox struct {
	Attempt uint32
	ID      string
	// Ready is false once the sandbox has stopped or died, and stays false.
	Ready bool
	// Origin is the SandboxSpec's, or empty if it is not known.
	Origin string
	// Handler is the SandboxSpec's too. Empty stands for the default one.
	Handler string
	// IPs are the addresses of a ready sandbox that has a network of its own,
	// the primary one first.
	IPs       []string
	CreatedAt time.Time
}

// State is how far a container has come. It only moves forward, except into and
// out of Unknown.
type State string

// The states of a container.
const (
	Created State = "created"
	Running State = "running"
	Exited  State = "exited"
	// Unknown means that the container may be alive.
	Unknown State = "unknown"
)

// Container is the state of one run of a container.
type Container struct {
	Name    string
	Attempt uint32
	// Sandbox is the attempt of the sandbox that it is in.
	Sandbox uint32
	// ID goes into the pod's status as it is, so it has the form runtime://id.
	ID    string
	State State
	// Hash is the ContainerSpec's, or empty if it is not known.
	Hash string
	// Image and ImageID are as the pod's status should show them.
	Image, ImageID string
	// User is the identity of the first process, if the backend knows it.
	User *v1.ContainerUser
	// Grace is the pod's termination grace period when the container was
	// created, or zero if it is not known. It serves when the spec is lost.
	Grace time.Duration
	// PreStop is the container's preStop hook, with a number for its port, or nil if
	// it has none or the backend does not keep it. It serves when the spec is lost.
	PreStop   *v1.LifecycleHandler
	StartedAt time.Time
	// Exit is set when State is Exited.
	Exit *Exit
}

// Exit is how a container ended.
type Exit struct {
	Code int32
	// Reason is "Completed", "Error", "OOMKilled" or "StartError", or a word of
	// the runtime's own. With [ReasonLost] or [ReasonUnknown], Code is not the container's.
	Reason string
	// Message is the runtime's, followed by the container's termination message.
	Message string
	// MessageUnread is set if the termination message could not be read this time.
	// The caller inspects the pod again later.
	MessageUnread bool `json:",omitzero"`
	// NeverRan is set if the start was interrupted, as by the death of its caller, and
	// it is certain that the command never began. The caller removes the container,
	// and may create another with the same key.
	NeverRan   bool `json:",omitzero"`
	FinishedAt time.Time
}

// An exit whose code nobody knows.
const (
	// CodeLost and ReasonLost are what Kubernetes shows for one.
	CodeLost   = 137
	ReasonLost = "ContainerStatusUnknown"
	// ReasonUnknown, with the code 255, is what runtimes report, as after a reboot.
	ReasonUnknown = "Unknown"
)

// ReasonFor returns the reason for an exit of which only the code is known.
func ReasonFor(code int32) string {
	if code == 0 {
		return "Completed"
	}
	return "Error"
}
