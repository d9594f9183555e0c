package ledger

import (
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// CriticalPriority is the lowest priority of the system's own priority classes.
const CriticalPriority = 2_000_000_000

// reservation says whether a pod counts against the node's resources and host ports. It only moves forward.
type reservation int

const (
	// requested: the pod waits for admission.
	requested reservation = iota
	// reserved: the pod was admitted, and counts.
	reserved
	// releasing: the pod is stopping and still counts. A pod that needs its resources
	// waits for them instead of being rejected.
	releasing
	// released: the pod has no process left, or was rejected.
	released
)

// entry is what the ledger knows of one pod.
type entry struct {
	id          lifecycle.Identity
	reservation reservation
	// wanted is the source's spec, and granted is the same spec with the resources that the
	// pod has been given. They differ while a resize waits. Both are nil for an orphan.
	wanted, granted *v1.Pod
	// requests is what granted takes of the node.
	requests v1.ResourceList
	assigned assignment
	// successor is the spec of a new pod with this UID, which waits for this one to finish.
	successor       *v1.Pod
	successorOrigin podspec.Source

	admitted bool
	// confirmed is set once the source has named the pod to this agent process.
	confirmed bool
	// foundRunning is set if the runtime had a sandbox of the pod when the agent started.
	foundRunning bool
	// gone is set once the source has dropped the pod.
	gone bool
	// tornDown is set once nothing but the pod's record is left.
	tornDown bool
	// suspended marks a static pod that a shutdown ended. It starts anew afterwards.
	suspended bool
	// nodeRead is the number of the [ReadNode] that must end before the pod is rejected, or 0.
	nodeRead int
	// waitReason and resizeProblem are what the pod was last told about its admission and its resize.
	waitReason, resizeProblem lifecycle.Problem
}

// source returns the source that controls the entry's UID. A successor may come from
// another source than the orphan that it waits for.
func (e *entry) source() podspec.Source {
	if e.successor != nil {
		return e.successorOrigin
	}
	return e.id.Origin
}

// usesResources reports whether the pod counts against the node's resources and host ports.
func (e *entry) usesResources() bool { return e.reservation == reserved || e.reservation == releasing }

// beginRelease marks the pod as stopping. That includes a pod that was never admitted,
// since the runtime may have containers of it all the same.
func (e *entry) beginRelease() { e.reservation = max(e.reservation, releasing) }

// admittedEarlier reports whether an earlier agent admitted the pod, though no record says so.
func (e *entry) admittedEarlier() bool {
	hasStartTime := e.id.Origin == podspec.SourceAPI && e.wanted != nil && e.wanted.Status.StartTime != nil
	return e.foundRunning || hasStartTime
}

func (e *entry) priority() int32 {
	if e.granted == nil || e.granted.Spec.Priority == nil {
		return 0
	}
	return *e.granted.Spec.Priority
}

// critical reports whether the pod is exempt from eviction, and may preempt others.
func (e *entry) critical() bool {
	return e.id.Origin.IsStatic() || e.priority() >= CriticalPriority
}
