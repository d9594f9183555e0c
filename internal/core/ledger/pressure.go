package ledger

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// TickPeriod is how often [Ledger.Tick] is owed.
	TickPeriod = 10 * time.Second
	// victimPatience is how long after its grace period a victim that will not stop
	// shields the other pods.
	victimPatience = 30 * time.Second
	// diskSettle is how long an evicted pod's files are given to go.
	diskSettle = 5 * time.Second
	// maxBlindRounds is how often an incomplete measurement of the disk is repeated.
	maxBlindRounds = 3
)

// Scope is what a measurement is for. One of each is in flight at most, so a slow walk
// of disks never delays a look at memory.
type Scope int

// The scopes.
const (
	scopeNode Scope = iota
	scopeMemory
	scopeDisk
	scopeLimits
	scopes
)

// pressure is the state of the thresholds.
type pressure struct {
	alarms []*alarm
	conditions
	node backend.NodeStats

	measuring [scopes]bool
	// outdated marks measurements in flight that began before a victim had stopped.
	outdated [scopes]bool
	// victim is the last pod evicted, until it has vacated the node or patience ends.
	victim   *entry
	patience lifecycle.Instant
	// unsettled is set from a victim's end until it is next measured. No pod goes for
	// the disk's sake before diskAt.
	unsettled   bool
	diskAt      lifecycle.Instant
	blindRounds int
	reclaim     reclaim
}

// alarm is the state of one threshold.
type alarm struct {
	Threshold
	// since is when it was first crossed, and zero while it is not.
	since lifecycle.Instant
	// firing is set from the end of its grace until MinReclaim is back.
	firing          bool
	left, threshold int64
}

// newPressure orders the alarms as they are answered: memory first, and hard ones
// before soft.
func newPressure(protection Protection) pressure {
	p := pressure{conditions: conditions{until: map[v1.NodeConditionType]lifecycle.Instant{}}}
	for _, t := range protection.Thresholds {
		// As with the kubelet, a threshold without a grace period is a hard one.
		t.Soft = t.Soft && t.Grace > 0
		p.alarms = append(p.alarms, &alarm{Threshold: t})
		switch {
		case t.Signal == MemoryAvailable && !t.Soft && !protection.IgnoreAllocatable:
			t.Signal = PodMemoryAvailable
		case t.Signal == NodeFSAvailable:
			t.Signal = ContainerFSAvailable
		case t.Signal == NodeFSInodesFree:
			t.Signal = ContainerFSInodesFree
		default:
			continue
		}
		p.alarms = append(p.alarms, &alarm{Threshold: t})
	}
	slices.SortStableFunc(p.alarms, func(a, b *alarm) int {
		return cmp.Or(firstIf(a.Signal.condition() == v1.NodeMemoryPressure, b.Signal.condition() == v1.NodeMemoryPressure), firstIf(!a.Soft, !b.Soft))
	})
	return p
}

// firstIf sorts what has a property before what lacks it.
func firstIf(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// Protects reports whether [Ledger.Tick] has anything to do.
func (l *Ledger) Protects() bool {
	p := &l.config.Protection
	return len(p.Thresholds) > 0 || p.StorageLimits || p.Images.active()
}

// Tick begins a round of measurements.
func (l *Ledger) Tick(now lifecycle.Instant) []Order {
	p := &l.config.Protection
	if len(p.Thresholds) > 0 || p.Images.byUsage() {
		l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
	}
	if limited := l.limitedPods(); p.StorageLimits && len(limited) > 0 {
		l.measure(scopeLimits, backend.StatsOptions{Pods: limited, Files: backend.RecentCounts})
	}
	l.tickImages(now)
	return l.flush()
}

func (l *Ledger) measure(scope Scope, options backend.StatsOptions) {
	if p := &l.pressure; !p.measuring[scope] {
		p.measuring[scope], p.outdated[scope] = true, false
		l.orders = append(l.orders, Measure{Scope: scope, Options: options})
	}
}

// Measured takes the answer to a [Measure]. The stats are nil if it failed.
func (l *Ledger) Measured(now lifecycle.Instant, scope Scope, stats *backend.Stats) []Order {
	p := &l.pressure
	p.measuring[scope] = false
	if stats != nil && l.config.Protection.CountHugePagesAsFree {
		stats = new(*stats)
		stats.Node.HugePagePool = 0
	}
	switch {
	case stats == nil:
	case scope == scopeLimits:
		l.enforceLimits(stats.Pods)
	case p.outdated[scope]:
		l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
	case scope == scopeNode:
		p.node = stats.Node
		l.readAlarms(now)
		l.watchMemory()
		l.answerAlarms(now)
	case !p.unsettled:
		l.chooseVictim(now, scope, stats)
	}
	if scope == scopeDisk {
		// More may have died by the next round.
		l.resetReclaim()
	}
	return l.settle()
}

func (l *Ledger) readAlarms(now lifecycle.Instant) {
	p := &l.pressure
	if p.unsettled {
		p.unsettled, p.diskAt = false, now.Add(diskSettle)
	}
	for _, a := range p.alarms {
		left, capacity := a.Signal.read(&p.node)
		a.left, a.threshold = left, a.Least.Of(capacity)
		goal := a.threshold
		if a.firing {
			goal = quantity.Add(goal, a.MinReclaim.Of(capacity))
		}
		if capacity <= 0 || a.threshold == 0 || left >= goal {
			a.since, a.firing = 0, false
			continue
		}
		a.since = cmp.Or(a.since, now)
		a.firing = now.Sub(a.since) >= a.Grace
	}
	l.reviewConditions(now)
}

func (p *pressure) firing(scope Scope) *alarm {
	if i := slices.IndexFunc(p.alarms, func(a *alarm) bool { return a.firing && a.Signal.scope() == scope }); i >= 0 {
		return p.alarms[i]
	}
	return nil
}

// mayEvict reports whether the last victim has had its chance to relieve the node. A
// hard threshold does not wait out the grace period that a soft one gave.
func (p *pressure) mayEvict(now lifecycle.Instant, a *alarm) bool {
	return p.victim == nil || now >= p.patience || !a.Soft && p.victim.evictedSoftly
}

// answerAlarms asks what the pods use, if one of them may have to go.
func (l *Ledger) answerAlarms(now lifecycle.Instant) {
	p := &l.pressure
	if a := p.firing(scopeMemory); a != nil && p.mayEvict(now, a) {
		l.measure(scopeMemory, backend.StatsOptions{OnlyCPUAndMemory: true})
	}
	a := p.firing(scopeDisk)
	if a == nil {
		l.resetReclaim()
		return
	}
	if !p.mayEvict(now, a) || now < p.diskAt {
		return
	}
	if done := l.reclaimDisk(now, a); done {
		l.measure(scopeDisk, backend.StatsOptions{Files: backend.FreshCounts})
	}
}

// watchMemory asks to be told when the next threshold of memory may have been crossed.
func (l *Ledger) watchMemory() {
	if !l.config.Protection.WatchMemory {
		return
	}
	headroom := func(signal Signal) (least uint64) {
		for _, a := range l.pressure.alarms {
			if a.Signal == signal && a.since == 0 && a.threshold > 0 && a.left >= a.threshold {
				room := uint64(a.left-a.threshold) + 1
				least = min(cmp.Or(least, room), room)
			}
		}
		return least
	}
	l.orders = append(l.orders, WatchMemory{backend.MemoryHeadroom{Node: headroom(MemoryAvailable), AllPods: headroom(PodMemoryAvailable)}})
}

// MemoryGrew takes the answer to a [WatchMemory].
func (l *Ledger) MemoryGrew() []Order {
	l.remeasure()
	return l.flush()
}

// remeasure has the node measured, and distrusts a measurement that has begun already.
func (l *Ledger) remeasure() {
	p := &l.pressure
	p.outdated[scopeNode] = p.measuring[scopeNode]
	l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
}
