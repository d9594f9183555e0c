// Package statussync decides what the publisher asks of the API server: status
// writes, final deletes, and the creation and deletion of mirror pods.
//
// A [Machine] is told what the agent knows and what the API server has stored, and
// [Machine.Next] returns the requests that make the two agree. It has no goroutine,
// clock or I/O, and the same inputs give the same outputs, so a simulator can drive it.
//
// Its caller has three duties: to report every [Op] but a [Report] back through
// [Machine.Done], to call Next after each input and at the time that Next names,
// and to pass on the pod watch in the watch's order, however late. Resource
// versions are decimal numbers that grow. No pod or status is modified after it
// has been passed in or out.
package statussync

import (
	"math"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Time is the time since any fixed moment in the past, on a clock that never
// steps.
type Time = time.Duration

// Never is the wake-up time of a machine that waits for nothing.
const Never Time = math.MaxInt64

// MirrorUID is the API server's UID of a mirror pod. No pod on the node has it:
// the static pod behind the mirror has a UID of its own.
type MirrorUID string

// IsMirror reports whether a pod in the API server stands for a static pod.
func IsMirror(pod *v1.Pod) bool {
	_, ok := pod.Annotations[v1.MirrorPodAnnotationKey]
	return ok
}

// LocalUID returns the UID that a pod in the API server has on the node: its own,
// or that of the static pod behind it.
func LocalUID(pod *v1.Pod) types.UID {
	if uid, ok := pod.Annotations[v1.MirrorPodAnnotationKey]; ok {
		return types.UID(uid)
	}
	return pod.UID
}

// Op is one of [WriteStatus], [DeletePod], [CreateMirror], [DeleteMirror] and
// [Report]. Each pod has at most one request in flight.
//
//sumtype:decl
type Op interface {
	owner() *slot
	op()
}

// request ties an [Op] to the slot that takes its outcome.
type request struct{ slot *slot }

func (r request) owner() *slot { return r.slot }

// WriteStatus replaces the status of a pod or a mirror. It must fail with
// [Conflict] unless the server still holds Base's UID and resource version.
type WriteStatus struct {
	request
	Base   *v1.Pod
	Status *v1.PodStatus
}

// DeletePod is the final delete of a pod: no grace, and only if the UID matches.
type DeletePod struct {
	request
	Name types.NamespacedName
	UID  types.UID
}

// CreateMirror creates a mirror pod.
type CreateMirror struct {
	request
	Pod *v1.Pod
}

// DeleteMirror deletes a mirror pod: no grace, and only if the UID matches.
type DeleteMirror struct {
	request
	Name types.NamespacedName
	UID  MirrorUID
}

// Report tells the user that another writer has marked a container as
// terminated, and that the API server will not let that be undone. It has no
// result.
type Report struct {
	request
	Pod       *v1.Pod
	Container string
}

func (WriteStatus) op()  {}
func (DeletePod) op()    {}
func (CreateMirror) op() {}
func (DeleteMirror) op() {}
func (Report) op()       {}

// Outcome is how a request ended.
type Outcome int

// The outcomes.
const (
	// OK comes with the pod that the server returned, unless it was a delete.
	OK Outcome = iota
	// Conflict: the UID or resource version did not match, or the name is taken.
	Conflict
	// NotFound: there is no such pod, or no namespace or Node for a mirror.
	NotFound
	// Refused: the server understood the request and said no.
	Refused
	// Failed: there was no answer, so the request may have taken effect.
	Failed
)
