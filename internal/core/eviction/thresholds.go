package eviction

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// thresholdState is a threshold, and how the last measurement compared with it.
type thresholdState struct {
	Threshold
	// crossedAt is when it was first crossed, and zero while it is not.
	crossedAt lifecycle.Instant
	// met is set from the end of its grace period until MinReclaim has been recovered.
	met bool
	// available is what was left, and minimum is Least, for the measured capacity.
	available, minimum int64
}

// newThresholds adds the thresholds that the policy implies, and puts all in the order
// in which they are acted on: memory first, and hard ones before soft.
func newThresholds(policy Policy) (all []*thresholdState) {
	for _, t := range policy.Thresholds {
		// As with the kubelet, a threshold without a grace period is a hard one.
		t.Soft = t.Soft && t.Grace > 0
		all = append(all, &thresholdState{Threshold: t})
		if implied := impliedSignal(t, policy); implied != "" {
			t.Signal = implied
			all = append(all, &thresholdState{Threshold: t})
		}
	}
	ofMemory := func(t *thresholdState) bool { return t.Signal.condition() == v1.NodeMemoryPressure }
	slices.SortStableFunc(all, func(a, b *thresholdState) int {
		return cmp.Or(trueFirst(ofMemory(a), ofMemory(b)), trueFirst(!a.Soft, !b.Soft))
	})
	return all
}

// impliedSignal returns a second signal that a threshold applies to, or "".
func impliedSignal(t Threshold, policy Policy) Signal {
	switch {
	case t.Signal == MemoryAvailable && !t.Soft && !policy.IgnoreAllocatable:
		return PodMemoryAvailable
	case t.Signal == NodeFSAvailable:
		return ContainerFSAvailable
	case t.Signal == NodeFSInodesFree:
		return ContainerFSInodesFree
	}
	return ""
}

// trueFirst is a comparison that sorts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (t *thresholdState) crossed() bool { return t.crossedAt != 0 }

// update compares the threshold with a measurement of the node.
func (t *thresholdState) update(now lifecycle.Instant, node *backend.NodeStats) {
	available, capacity := t.Signal.read(node)
	t.available, t.minimum = available, t.Least.Of(capacity)
	goal := t.minimum
	if t.met {
		goal = t.reclaimGoal(capacity)
	}
	if capacity <= 0 || t.minimum == 0 || available >= goal {
		t.crossedAt, t.met = 0, false
		return
	}
	t.crossedAt = cmp.Or(t.crossedAt, now)
	t.met = now.Sub(t.crossedAt) >= t.Grace
}

// reclaimGoal returns how much must be available for a threshold to be met no longer.
func (t *thresholdState) reclaimGoal(capacity int64) int64 {
	return quantity.Add(t.minimum, t.MinReclaim.Of(capacity))
}

// firstMet returns the most urgent threshold of a scope that is met, or nil.
func (m *Manager) firstMet(scope Scope) *thresholdState {
	for _, t := range m.thresholds {
		if t.met && t.Signal.scope() == scope {
			return t
		}
	}
	return nil
}

func (m *Manager) warnThresholdMet(t *thresholdState) {
	m.emit(Warn{Reason: "EvictionThresholdMet", Message: "Attempting to reclaim " + string(t.Signal.resource())})
}

// watchMemory asks to be told when the next threshold of memory may have been crossed.
func (m *Manager) watchMemory() {
	if m.policy.WatchMemory {
		m.emit(WatchMemory{backend.MemoryHeadroom{Node: m.headroom(MemoryAvailable), AllPods: m.headroom(PodMemoryAvailable)}})
	}
}

// headroom returns how much more use would cross a signal's next threshold, or zero if none is left to cross.
func (m *Manager) headroom(signal Signal) (least uint64) {
	for _, t := range m.thresholds {
		ahead := !t.crossed() && t.minimum > 0 && t.available >= t.minimum
		if t.Signal == signal && ahead {
			room := uint64(t.available-t.minimum) + 1
			least = min(cmp.Or(least, room), room)
		}
	}
	return least
}
