package ledger

import (
	"math"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Protection says how the node protects itself. The zero value does nothing.
type Protection struct {
	Thresholds []Threshold
	// MaxPodGrace bounds the grace period of a pod that a soft threshold evicts.
	MaxPodGrace time.Duration
	// Transition is how long a pressure condition outlasts its cause.
	Transition time.Duration
	// IgnoreAllocatable keeps the hard threshold of [MemoryAvailable] from applying to
	// the bound on all pods together.
	IgnoreAllocatable bool
	// CountHugePagesAsFree leaves the pool of huge pages in [MemoryAvailable].
	CountHugePagesAsFree bool
	// WatchMemory has memory watched between ticks.
	WatchMemory bool
	// ReportOOMs makes events of the kernel's kills when the machine runs out of memory.
	ReportOOMs bool
	// StorageLimits evicts pods that pass their own ephemeral-storage or emptyDir limits.
	StorageLimits bool
	Images        ImagePolicy
	// Shutdown holds the stages of a graceful shutdown, lowest priority first.
	Shutdown []ShutdownStage
}

// Signal names something that can run out, as the kubelet does.
type Signal string

// The signals.
const (
	MemoryAvailable Signal = "memory.available"
	// PodMemoryAvailable is what is left of the bound on all pods together. The hard
	// threshold of MemoryAvailable applies to it too.
	PodMemoryAvailable Signal = "allocatableMemory.available"
	NodeFSAvailable    Signal = "nodefs.available"
	NodeFSInodesFree   Signal = "nodefs.inodesFree"
	ImageFSAvailable   Signal = "imagefs.available"
	ImageFSInodesFree  Signal = "imagefs.inodesFree"
	PIDAvailable       Signal = "pid.available"
	// These two are about a filesystem that holds writable layers and no images. The
	// thresholds of the node's filesystem apply to it.
	ContainerFSAvailable  Signal = "containerfs.available"
	ContainerFSInodesFree Signal = "containerfs.inodesFree"
)

// Threshold is the least that should be left of something.
type Threshold struct {
	Signal Signal
	Least  Amount
	// Grace is how long a soft threshold must be crossed before a pod is evicted.
	Soft  bool
	Grace time.Duration
	// MinReclaim is how far above Least evictions go on, once they have begun.
	MinReclaim Amount
}

// Amount is a quantity, or a share of a capacity.
type Amount struct {
	Quantity int64
	Percent  float64
}

// Of returns the amount for a capacity. As with the kubelet, 100% means none, and a
// share has single precision, so that both agents arrive at the same allocatable.
func (a Amount) Of(capacity int64) int64 {
	if a.Percent == 100 {
		return 0
	}
	return a.Quantity + int64(float64(capacity)*float64(float32(a.Percent)/100))
}

// some reports whether the amount is more than none.
func (a Amount) some() bool { return a.Percent != 100 && a != Amount{} }

// ImagePolicy says when unused images are removed.
type ImagePolicy struct {
	// At HighPercent of the image filesystem, images go until it is at LowPercent.
	// A HighPercent of 0 or 100 turns that off.
	HighPercent, LowPercent int
	// MinAge spares images that have just come. MaxAge, unless it is zero, removes
	// those that have been unused for so long.
	MinAge, MaxAge time.Duration
}

// ShutdownStage gives a time to the pods of a priority and above, up to the next stage.
type ShutdownStage struct {
	Priority int32
	Grace    time.Duration
}

// The orders by which the node protects itself. They are about the default backend.
type (
	// Measure asks for stats, and owes a call of [Ledger.Measured].
	Measure struct {
		Scope   Scope
		Options backend.StatsOptions
	}
	// ListImages owes a call of [Ledger.ImagesListed].
	ListImages struct {
		// Needed names the images that pods may still start containers from. They count
		// as in use, since one that is removed may be impossible to pull again.
		Needed []string
	}
	// WatchMemory replaces the last order of its kind. It is answered with
	// [Ledger.MemoryGrew], if the headroom is ever used up.
	WatchMemory struct{ Headroom backend.MemoryHeadroom }
	// RemoveImages owes a call of [Ledger.ImagesRemoved].
	RemoveImages struct {
		IDs []string
		// Expired is how many of the first go for their age. The others go for space.
		Expired int
	}
	// Pressure gives the pressure conditions that hold, whenever that changes.
	Pressure struct{ Conditions []v1.NodeConditionType }
	// NoPressure says that the first measurement found none, and none was inherited.
	NoPressure struct{}
	// Warn is a warning event about the node.
	Warn lifecycle.Problem
)

func (Measure) order()      {}
func (WatchMemory) order()  {}
func (ListImages) order()   {}
func (RemoveImages) order() {}
func (Pressure) order()     {}
func (NoPressure) order()   {}
func (Warn) order()         {}

// CriticalPriority is the least priority of the system's own classes.
const CriticalPriority = 2_000_000_000

// anyGrace leaves a pod its own grace period.
const anyGrace = time.Duration(math.MaxInt64)

func (e *entry) priority() int32 {
	if e.granted == nil || e.granted.Spec.Priority == nil {
		return 0
	}
	return *e.granted.Spec.Priority
}

// critical pods are never evicted, and others make room for them.
func (e *entry) critical() bool {
	return e.id.Origin.IsStatic() || e.priority() >= CriticalPriority
}

func (l *Ledger) evict(e *entry, in lifecycle.Evict) {
	e.leave()
	l.tell(e, in)
}
