package eviction

import "time"

// Policy says when pods are evicted and images are removed. The zero value does neither.
type Policy struct {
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
	// StorageLimits evicts pods that exceed their own ephemeral-storage or emptyDir limits.
	StorageLimits bool
	Images        ImagePolicy
}

// Enabled reports whether a tick has anything to do.
func (p Policy) Enabled() bool {
	return len(p.Thresholds) > 0 || p.StorageLimits || p.Images.enabled()
}

// Threshold is the least that should be left of a resource.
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

func (a Amount) isNone() bool { return a.Percent == 100 || a == Amount{} }

// ImagePolicy says when unused images are removed.
type ImagePolicy struct {
	// Once the image filesystem is HighPercent full, images are removed until it is
	// LowPercent full. A HighPercent of 0 or 100 turns that off.
	HighPercent, LowPercent int
	// MinAge protects images that have just been pulled. MaxAge, unless it is zero,
	// removes those that have been unused for so long.
	MinAge, MaxAge time.Duration
}

func (p ImagePolicy) byUsage() bool { return p.HighPercent > 0 && p.HighPercent < 100 }
func (p ImagePolicy) enabled() bool { return p.byUsage() || p.MaxAge > 0 }
