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
	// PodAdded gives a pod's containers, and the time from its first sight until its
	// worker had read its spec.
	PodAdded(containers int, took time.Duration)
	// PodStarted gives the time from the first sight of a new pod until it was Running.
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
	// Probed reports one try of a probe. With an error there was no verdict.
	Probed(key backend.ContainerKey, kind backend.ProbeKind, result backend.ProbeResult, err error, took time.Duration)
	Relisted(took time.Duration)
	// Forget drops the series of a pod that has gone.
	Forget(uid types.UID)
}

// countVerdict counts what the ledger has decided against a pod.
func countVerdict(metrics Metrics, input lifecycle.Input) {
	switch in := input.(type) {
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

// collectionReason says in the kubelet's words why an order's image goes.
func collectionReason(order ledger.RemoveImages, index int) string {
	if index < order.Expired {
		return "age"
	}
	return "space"
}

func (nobody) PodAdded(int, time.Duration)               {}
func (nobody) PodStarted(time.Duration)                  {}
func (nobody) PodRunning(time.Duration, *time.Duration)  {}
func (nobody) PodWorked(string, time.Duration)           {}
func (nobody) SandboxRan(*v1.Pod, time.Duration, error)  {}
func (nobody) ContainerStarted(*v1.Pod, string, string)  {}
func (nobody) ContainerTerminated(string, int32, string) {}
func (nobody) ImagePulled(uint64, time.Duration)         {}
func (nobody) ImageCollected(string)                     {}
func (nobody) Rejected(string)                           {}
func (nobody) Evicted(string)                            {}
func (nobody) Preempted(string)                          {}
func (nobody) Relisted(time.Duration)                    {}

func (nobody) Probed(backend.ContainerKey, backend.ProbeKind, backend.ProbeResult, error, time.Duration) {
}
