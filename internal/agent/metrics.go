package agent

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Metrics takes measurements. No method may block. A container's kind is "container",
// "init_container" or "ephemeral_container".
type Metrics interface {
	// PodAdded gives a pod's containers, and the time from when the agent first saw it until its
	// worker had read its spec.
	PodAdded(containers int, took time.Duration)
	// PodStarted gives the time from when the agent first saw a new pod until it was Running.
	PodStarted(took time.Duration)
	// PodRunning gives the time from a new pod's creation until all its containers ran.
	// Own is that less pulls and init containers, or nil if a volume of the pod holds state.
	PodRunning(total time.Duration, own *time.Duration)
	// PodWorked reports a stretch of calls for one pod.
	PodWorked(operation string, took time.Duration)
	SandboxRan(pod *v1.Pod, took time.Duration, err error)
	// ContainerStarted reports one try. The failure is a reason, or empty.
	ContainerStarted(pod *v1.Pod, kind, failure string)
	ContainerTerminated(kind string, code int32, reason string)
	ImagePulled(size uint64, took time.Duration)
	ImageCollected(reason string)
	Rejected(reason string)
	Evicted(signal string)
	Preempted(resource string)
	// Probed reports one try of a probe. With an error there is no result.
	Probed(key backend.ContainerKey, kind backend.ProbeKind, result backend.ProbeResult, err error, took time.Duration)
	Relisted(took time.Duration)
	// Forget drops the series of a pod that has gone.
	Forget(uid types.UID)
}

// countDecision counts the ledger's rejections, evictions and preemptions.
func countDecision(metrics Metrics, input lifecycle.Input) {
	switch in := input.(type) { //nolint:gochecksumtype // Other inputs are not counted.
	case lifecycle.Rejected:
		metrics.Rejected(in.Reason)
	case lifecycle.Evict:
		if in.Cause == lifecycle.CausePreempted {
			metrics.Preempted(in.Signal)
		} else if in.Signal != "" {
			metrics.Evicted(in.Signal)
		}
	}
}

// collectionReason says in the kubelet's words why one of an order's images is removed.
func collectionReason(order ledger.RemoveImages, index int) string {
	if index < order.Expired {
		return "age"
	}
	return "space"
}

func (noop) PodAdded(int, time.Duration)               {}
func (noop) PodStarted(time.Duration)                  {}
func (noop) PodRunning(time.Duration, *time.Duration)  {}
func (noop) PodWorked(string, time.Duration)           {}
func (noop) SandboxRan(*v1.Pod, time.Duration, error)  {}
func (noop) ContainerStarted(*v1.Pod, string, string)  {}
func (noop) ContainerTerminated(string, int32, string) {}
func (noop) ImagePulled(uint64, time.Duration)         {}
func (noop) ImageCollected(string)                     {}
func (noop) Rejected(string)                           {}
func (noop) Evicted(string)                            {}
func (noop) Preempted(string)                          {}
func (noop) Relisted(time.Duration)                    {}

func (noop) Probed(backend.ContainerKey, backend.ProbeKind, backend.ProbeResult, error, time.Duration) {
}
