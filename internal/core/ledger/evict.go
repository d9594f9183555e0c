package ledger

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// candidate is a pod that could be evicted, with its use and its request of the
// resource that is short.
type candidate struct {
	*entry
	// stats is nil for a pod that has no sandbox.
	stats       *backend.PodStats
	used, asked int64
}

// chooseVictim evicts one pod, unless the cause has gone.
func (l *Ledger) chooseVictim(now lifecycle.Instant, scope Scope, stats *backend.Stats) {
	p := &l.pressure
	a := p.firing(scope)
	if a == nil || !p.mayEvict(now, a) {
		return
	}
	if left, capacity := a.Signal.read(&stats.Node); capacity > 0 && left >= quantity.Add(a.threshold, a.MinReclaim.Of(capacity)) {
		return
	}
	candidates := l.candidates(a, stats.Pods)
	if scope == scopeDisk {
		// A runtime that never tells, or a count that never ends, cannot let the disk fill.
		if p.blindRounds < maxBlindRounds && isIncomplete(candidates, a.Signal.contents(&p.node)) {
			p.blindRounds++
			return
		}
		p.blindRounds = 0
	} else {
		l.warnOfThreshold(a)
	}
	if len(candidates) == 0 {
		return
	}
	victim := slices.MinFunc(candidates, func(x, y candidate) int { return compareCandidates(a.Signal, x, y) })
	var grace time.Duration
	if a.Soft {
		grace = l.config.Protection.MaxPodGrace
	}
	victim.evicted, victim.evictedSoftly = true, a.Soft
	p.victim, p.patience = victim.entry, now.Add(grace).Add(victimPatience)
	l.resetReclaim()
	message, annotations := explainEviction(a, victim)
	l.evict(victim.entry, lifecycle.Evict{
		Cause: lifecycle.CauseEvicted, MaxGrace: grace, Signal: string(a.Signal), Annotations: annotations,
		Problem: lifecycle.Problem{Reason: "Evicted", Message: message},
	})
}

func (l *Ledger) warnOfThreshold(a *alarm) {
	l.orders = append(l.orders, Warn{Reason: "EvictionThresholdMet", Message: "Attempting to reclaim " + string(a.Signal.resource())})
}

func (l *Ledger) candidates(a *alarm, pods []backend.PodStats) (all []candidate) {
	measured := make(map[types.UID]*backend.PodStats, len(pods))
	for i := range pods {
		measured[pods[i].Ref.UID] = &pods[i]
	}
	for _, e := range l.entries {
		// A hard threshold may cut short the grace period that a soft one gave.
		if !e.holds() || e.granted == nil || e.critical() || e.evicted && (a.Soft || !e.evictedSoftly) {
			continue
		}
		c := candidate{entry: e, stats: measured[e.id.UID], asked: requestOf(e.granted, a.Signal.resource())}
		if c.stats != nil {
			c.used = quantity.FromCounter(usage(a.Signal, c.stats, e.granted, &l.pressure.node))
		}
		all = append(all, c)
	}
	return all
}

// requestOf counts the pod's overhead only if it asks for the resource, as the kubelet does.
func requestOf(pod *v1.Pod, name v1.ResourceName) int64 {
	request := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})[name]
	if request.IsZero() {
		return 0
	}
	overhead := pod.Spec.Overhead[name]
	return quantity.Add(quantity.Value(&request), quantity.Value(&overhead))
}

// compareCandidates gives the kubelet's order: those that use more than they asked for,
// then the lowest priority, then the greatest excess. Nobody can ask for processes, so
// there the first does not count. A pod without a sandbox frees little, and comes last.
func compareCandidates(signal Signal, x, y candidate) int {
	exceeds := func(c candidate) bool { return signal != PIDAvailable && c.used > c.asked }
	return cmp.Or(
		firstIf(x.stats != nil, y.stats != nil), firstIf(exceeds(x), exceeds(y)), cmp.Compare(x.priority(), y.priority()),
		cmp.Compare(y.used-y.asked, x.used-x.asked), cmp.Compare(x.id.UID, y.id.UID))
}

// victimStopped has the node measured again, since what is known of it is out of date.
func (l *Ledger) victimStopped() {
	p := &l.pressure
	p.victim, p.unsettled, p.outdated = nil, true, p.measuring
	l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
}

// isIncomplete reports whether the wrong pod might be chosen, because a count is not
// finished or no writable layer was measured.
func isIncomplete(candidates []candidate, on contents) bool {
	var running, measured bool
	for _, c := range candidates {
		if c.stats == nil {
			continue
		}
		if diskUsage(c.stats, c.granted, on).Partial {
			return true
		}
		for _, container := range c.stats.Containers {
			running, measured = true, measured || container.Rootfs != nil
		}
	}
	return on.layers && running && !measured
}

// usage returns how much of a signal's resource a pod would give back.
func usage(signal Signal, stats *backend.PodStats, pod *v1.Pod, node *backend.NodeStats) uint64 {
	switch signal.condition() {
	case v1.NodeMemoryPressure:
		if stats.Memory != nil {
			return stats.Memory.WorkingSet
		}
		var sum uint64
		for _, c := range stats.Containers {
			sum += cmp.Or(c.Memory, &backend.MemoryStats{}).WorkingSet
		}
		return sum
	case v1.NodePIDPressure:
		return *cmp.Or(stats.Processes, new(uint64))
	}
	used := diskUsage(stats, pod, signal.contents(node))
	if signal.resource() == v1.ResourceEphemeralStorage {
		return used.Used
	}
	return used.InodesUsed
}
