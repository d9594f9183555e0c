package lifecycle

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/placement"
)

// Input is something that happened to a pod.
//
//sumtype:decl
type Input interface{ input() }

// Spec is the pod as its source now has it, with the resources that the node
// has granted. The status of an API pod is the API server's copy.
type Spec struct {
	Pod *v1.Pod
	// Resize is set while the source asks for other resources than Pod has.
	Resize Problem
}

// Gone says that the source no longer has the pod.
type Gone struct{}

// Admitted lets the pod start. It is never taken back.
type Admitted struct{}

// AdmissionPending says why the pod is not admitted yet. With a reason, the cause will not
// pass by itself, and the pod's status shows it.
type AdmissionPending Problem

// Rejected fails a pod that was not admitted.
type Rejected Problem

// Granted gives the pod its devices, exclusive CPUs and NUMA memory, before it may start. While
// Pending is set it makes no sandbox or container, and the grant may still change. With a reason,
// the pod's status shows that.
type Granted struct {
	Grant   *placement.Grant
	Pending Problem
	// Withdrawn is a grant that the pod has given up, until it has another.
	Withdrawn *placement.Grant
}

// SharedCPUs lists the CPUs of the containers that have none of their own.
type SharedCPUs string

// DeviceHealth gives the health of the devices that plugins have allocated, by container.
type DeviceHealth map[string][]v1.ResourceStatus

// ClaimHealth gives that of the devices of the pod's ResourceClaims.
type ClaimHealth map[string][]v1.ResourceStatus

// Evict fails an admitted pod, for an eviction, a preemption or a shutdown. A pod that is already
// ending keeps its cause, but its deadline may become earlier.
type Evict struct {
	Cause Cause
	Problem
	// MaxGrace bounds the pod's own grace period.
	MaxGrace time.Duration
	// Signal names what ran short, for the metrics.
	Signal string
	// Annotations go on the event.
	Annotations map[string]string
}

// ReclaimDisk asks a pod to remove its exited containers, and with them their logs, because
// the disk is filling. It is answered with [DiskReclaimed] or [NothingToReclaim].
type ReclaimDisk struct{}

// Node gives the facts about the node that show in a pod's status.
type Node struct {
	IPs []string
	// RecursiveReadOnly names the runtime's handlers that can make such mounts. The default one is "".
	RecursiveReadOnly []string
}

// Relisted is the pod's share of a listing of the whole runtime, of any age. It is
// only a hint: where it differs from what is known, the pod issues an [Inspect].
type Relisted struct{ Pod backend.Pod }

// RuntimeEvent is an event from the runtime. It may be late, repeated or out of order.
type RuntimeEvent struct{ Change backend.Change }

// Result ends a [Call]. Every call has exactly one, cancelled or not.
type Result struct {
	ID  CallID
	Err error
	// Found holds the sandboxes and containers that the call returned.
	Found backend.Pod
	Image backend.Image
	Probe backend.ProbeResult
	// HookOutput is what a hook that failed has printed.
	HookOutput string
	Allocation placement.Allocation
	Claims     *Claims
}

// Tick says only that time has passed. The caller must send one at [Pod.Wake].
type Tick struct{}

// Retry says that what made calls fail may be over: the runtime is back, or a
// missing object has appeared.
type Retry struct{}

// VolumeStale says that a source of a volume has changed, or that one of its tokens is due.
type VolumeStale struct{ Name string }

// HostsStale says that the pod's /etc/hosts should have other entries.
type HostsStale struct{}

// Restart is an operator's request to restart a container now. It is ignored unless
// [Pod.CanRestart] allows it.
type Restart struct{ Container string }

// Problem is a one-word reason and its explanation.
type Problem struct {
	Reason  string `json:"reason,omitzero"`
	Message string `json:"message,omitzero"`
}

func (Spec) input()             {}
func (Gone) input()             {}
func (Admitted) input()         {}
func (AdmissionPending) input() {}
func (Rejected) input()         {}
func (Granted) input()          {}
func (SharedCPUs) input()       {}
func (DeviceHealth) input()     {}
func (ClaimHealth) input()      {}
func (Evict) input()            {}
func (ReclaimDisk) input()      {}
func (Node) input()             {}
func (Relisted) input()         {}
func (RuntimeEvent) input()     {}
func (Result) input()           {}
func (Tick) input()             {}
func (Retry) input()            {}
func (VolumeStale) input()      {}
func (HostsStale) input()       {}
func (Restart) input()          {}
