package eviction

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// TickPeriod is how often [Manager.Tick] must be called.
	TickPeriod = 10 * time.Second
	// victimTimeout is how long after its grace period a victim that will not stop
	// delays the next eviction.
	victimTimeout = 30 * time.Second
	// diskSettleTime is how long a runtime is given to free the files of what was removed.
	diskSettleTime = 5 * time.Second
)

// Scope is what a measurement is for. At most one of each scope is in flight, so a slow
// walk of the disks never delays a measurement of memory.
type Scope int

const (
	// scopeNode compares the node's totals with the thresholds.
	scopeNode Scope = iota
	// scopeMemory ranks the pods by their use of memory or of process IDs.
	scopeMemory
	// scopeDisk ranks the pods by their use of a filesystem.
	scopeDisk
	// scopeLimits compares pods with their own limits on storage.
	scopeLimits
)

const scopeCount = int(scopeLimits) + 1

// Pod is what the manager is told of a pod on the node.
type Pod struct {
	UID types.UID
	// Spec has the resources that the pod was granted. It is nil for a pod that must not be
	// evicted: a critical pod, an orphan, or one that has no resources reserved.
	Spec     *v1.Pod
	Priority int32
	// Stopping is set if the pod is already being ended.
	Stopping bool
}

// podState is what the manager remembers of a pod.
type podState struct {
	// evicted is set once a threshold has evicted the pod, and evictedSoftly while a hard
	// threshold could still cut its grace period short.
	evicted, evictedSoftly bool
	// collecting is set until the pod has answered a [CollectContainers], and awaited if an
	// eviction waits for that answer.
	collecting, awaited bool
}

// Manager is the state of eviction on one node. It is not safe for concurrent use.
type Manager struct {
	policy Policy
	// canCollectImages is set if the backend can list and remove images.
	canCollectImages bool

	thresholds []*thresholdState
	conditions conditions
	// node is the last measurement of the node.
	node backend.NodeStats
	pods map[types.UID]*podState

	measuring [scopeCount]bool
	// outdated marks the measurements in flight that began before something was freed.
	outdated [scopeCount]bool

	// victim is the last pod evicted, until it has stopped. From victimDeadline on
	// it no longer delays the next eviction.
	victim         *podState
	victimDeadline lifecycle.Instant
	// nodeStale is set from a victim's end until the node is next measured.
	nodeStale bool
	// diskSettledAt is the earliest time at which the disk's stats show the last removal.
	diskSettledAt lifecycle.Instant
	// incompleteRounds counts the measurements in a row that were too incomplete to rank by.
	incompleteRounds int

	reclaim reclaim
	images  images

	actions []Action
}

// New returns a manager that has measured nothing yet.
func New(policy Policy, canCollectImages bool) *Manager {
	return &Manager{
		policy: policy, canCollectImages: canCollectImages, thresholds: newThresholds(policy),
		conditions: conditions{until: map[v1.NodeConditionType]lifecycle.Instant{}}, pods: map[types.UID]*podState{},
	}
}

// Tick begins a round of measurements.
func (m *Manager) Tick(now lifecycle.Instant, pods []Pod) []Action {
	if len(m.policy.Thresholds) > 0 || m.policy.Images.byUsage() {
		m.measureNode()
	}
	if limited := podsWithLimits(pods); m.policy.StorageLimits && len(limited) > 0 {
		m.measure(scopeLimits, backend.StatsOptions{Pods: limited, Files: backend.RecentCounts})
	}
	if m.imageListDue(now) {
		m.listImages()
	}
	return m.flush()
}

// Measured takes the answer to a [Measure]. The stats are nil if it failed.
func (m *Manager) Measured(now lifecycle.Instant, scope Scope, stats *backend.Stats, pods []Pod) []Action {
	m.measuring[scope] = false
	if stats != nil {
		m.useStats(now, scope, *stats, pods)
	}
	if scope == scopeDisk {
		// More containers may have exited by the next round.
		m.resetReclaim()
	}
	return m.flush()
}

func (m *Manager) useStats(now lifecycle.Instant, scope Scope, stats backend.Stats, pods []Pod) {
	if m.policy.CountHugePagesAsFree {
		stats.Node.HugePagePool = 0
	}
	// A pod that was over its own limit is evicted, whatever has been freed since.
	if m.outdated[scope] && scope != scopeLimits {
		m.measureNode()
		return
	}
	switch scope {
	case scopeNode:
		m.setNodeStats(now, stats.Node)
		m.watchMemory()
		m.relieveMemory(now)
		m.relieveDisk(now, pods)
	case scopeMemory, scopeDisk:
		m.evictOnePod(now, scope, &stats, pods)
	case scopeLimits:
		m.enforceLimits(stats.Pods, pods)
	}
}

func (m *Manager) setNodeStats(now lifecycle.Instant, node backend.NodeStats) {
	m.node = node
	if m.nodeStale {
		m.nodeStale, m.diskSettledAt = false, now.Add(diskSettleTime)
	}
	for _, t := range m.thresholds {
		t.update(now, &m.node)
	}
	m.updateConditions(now)
}

// relieveMemory asks what the pods use, if one may have to be evicted for memory or process IDs.
func (m *Manager) relieveMemory(now lifecycle.Instant) {
	if t := m.firstMet(scopeMemory); t != nil && m.mayEvict(now, t) {
		m.measure(scopeMemory, backend.StatsOptions{OnlyCPUAndMemory: true})
	}
}

// relieveDisk removes garbage while a threshold of the disk is met. Once none is left, it
// asks what the pods use.
func (m *Manager) relieveDisk(now lifecycle.Instant, pods []Pod) {
	t := m.firstMet(scopeDisk)
	if t == nil {
		m.resetReclaim()
		return
	}
	if !m.mayEvict(now, t) || now < m.diskSettledAt {
		return
	}
	done := m.reclaimDisk(now, t, pods)
	if done {
		m.measure(scopeDisk, backend.StatsOptions{Files: backend.FreshCounts})
	}
}

// mayEvict reports whether the last victim has had its chance to relieve the node. A
// hard threshold does not wait out the grace period that a soft one gave.
func (m *Manager) mayEvict(now lifecycle.Instant, t *thresholdState) bool {
	if m.victim == nil || now >= m.victimDeadline {
		return true
	}
	return !t.Soft && m.victim.evictedSoftly
}

// MemoryGrew takes the answer to a [WatchMemory].
func (m *Manager) MemoryGrew() []Action {
	m.remeasureNode()
	return m.flush()
}

// PodStopped says that a pod's processes and volumes have gone. If it was the last victim,
// all stats are out of date, and the node is measured again.
func (m *Manager) PodStopped(uid types.UID) []Action {
	if m.victim == nil || m.victim != m.pods[uid] {
		return nil
	}
	m.victim, m.nodeStale, m.outdated = nil, true, m.measuring
	m.measureNode()
	return m.flush()
}

// Forget drops what is remembered of a pod that has left the node.
func (m *Manager) Forget(uid types.UID) { delete(m.pods, uid) }

// stateOf returns what is remembered of a pod, which at first is nothing.
func (m *Manager) stateOf(uid types.UID) *podState {
	if m.pods[uid] == nil {
		m.pods[uid] = &podState{}
	}
	return m.pods[uid]
}

func (m *Manager) measure(scope Scope, options backend.StatsOptions) {
	if m.measuring[scope] {
		return
	}
	m.measuring[scope], m.outdated[scope] = true, false
	m.emit(Measure{Scope: scope, Options: options})
}

func (m *Manager) measureNode() { m.measure(scopeNode, backend.StatsOptions{OnlyNode: true}) }

// remeasureNode is measureNode, but discards a measurement that has begun already.
func (m *Manager) remeasureNode() {
	m.outdated[scopeNode] = m.measuring[scopeNode]
	m.measureNode()
}

func (m *Manager) emit(action Action) { m.actions = append(m.actions, action) }

func (m *Manager) flush() []Action {
	actions := m.actions
	m.actions = nil
	return actions
}
