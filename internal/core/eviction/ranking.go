package eviction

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

// maxIncompleteRounds is how often an incomplete measurement of the disk is repeated.
const maxIncompleteRounds = 3

// candidate is a pod that could be evicted, with its use and its request of the
// resource that is short.
type candidate struct {
	Pod
	// stats is nil for a pod that has no sandbox.
	stats           *backend.PodStats
	used, requested int64
}

// evictOnePod evicts the pod that ranks first, if the stats show that a threshold is still met.
func (m *Manager) evictOnePod(now lifecycle.Instant, scope Scope, stats *backend.Stats, pods []Pod) {
	t := m.firstMet(scope)
	if m.nodeStale || t == nil || !m.mayEvict(now, t) {
		return
	}
	if available, capacity := t.Signal.read(&stats.Node); capacity > 0 && available >= t.reclaimGoal(capacity) {
		return
	}
	candidates := m.candidates(t, pods, stats.Pods)
	if scope == scopeDisk {
		// The retries are bounded, so that the disk does not fill while a runtime reports
		// no sizes or a count never ends.
		if m.incompleteRounds < maxIncompleteRounds && isIncomplete(candidates, t.Signal.contents(&m.node)) {
			m.incompleteRounds++
			return
		}
		m.incompleteRounds = 0
	} else {
		// For the disk, reclaimDisk has given this warning.
		m.warnThresholdMet(t)
	}
	if len(candidates) == 0 {
		return
	}
	m.evict(now, t, slices.MinFunc(candidates, func(x, y candidate) int { return compareCandidates(t.Signal, x, y) }))
}

func (m *Manager) evict(now lifecycle.Instant, t *thresholdState, victim candidate) {
	var grace time.Duration
	if t.Soft {
		grace = m.policy.MaxPodGrace
	}
	m.victim, m.victimDeadline = m.stateOf(victim.UID), now.Add(grace).Add(victimTimeout)
	m.victim.evicted, m.victim.evictedSoftly = true, t.Soft
	m.resetReclaim()
	message, annotations := explainEviction(t, victim)
	m.emit(Evict{victim.UID, lifecycle.Evict{
		Cause: lifecycle.CauseEvicted, MaxGrace: grace, Signal: string(t.Signal), Annotations: annotations,
		Problem: lifecycle.Problem{Reason: "Evicted", Message: message},
	}})
}

func (m *Manager) candidates(t *thresholdState, pods []Pod, stats []backend.PodStats) (all []candidate) {
	measured := make(map[types.UID]*backend.PodStats, len(stats))
	for i := range stats {
		measured[stats[i].Ref.UID] = &stats[i]
	}
	for _, pod := range pods {
		if !m.isCandidate(pod, t) {
			continue
		}
		c := candidate{Pod: pod, stats: measured[pod.UID], requested: requestOf(pod.Spec, t.Signal.resource())}
		if c.stats != nil {
			c.used = quantity.FromCounter(usage(t.Signal, c.stats, pod.Spec, &m.node))
		}
		all = append(all, c)
	}
	return all
}

func (m *Manager) isCandidate(pod Pod, t *thresholdState) bool {
	if pod.Spec == nil {
		return false
	}
	if state := m.pods[pod.UID]; state != nil && state.evicted {
		// A hard threshold may cut short the grace period that a soft one gave.
		return state.evictedSoftly && !t.Soft
	}
	return true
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

// compareCandidates gives the kubelet's order: pods that use more than they requested,
// then the lowest priority, then the greatest excess. Process IDs cannot be requested, so
// for them the first rule does not apply. A pod without a sandbox frees little, and comes last.
func compareCandidates(signal Signal, x, y candidate) int {
	exceeds := func(c candidate) bool { return signal != PIDAvailable && c.used > c.requested }
	return cmp.Or(
		trueFirst(x.stats != nil, y.stats != nil),
		trueFirst(exceeds(x), exceeds(y)),
		cmp.Compare(x.Priority, y.Priority),
		cmp.Compare(y.used-y.requested, x.used-x.requested),
		cmp.Compare(x.UID, y.UID),
	)
}

// isIncomplete reports whether the wrong pod might be chosen, because a count is not
// finished or no writable layer was measured.
func isIncomplete(candidates []candidate, on contents) bool {
	var running, measured bool
	for _, c := range candidates {
		if c.stats == nil {
			continue
		}
		if diskUsage(c.stats, c.Spec, on).Partial {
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
