package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/lifecycle"
)

const (
	// TickPeriod is how often [Ledger.Tick] is owed.
	TickPeriod = 10 * time.Second
	// victimPatience is how long after its grace period a victim that will not stop
	// shields the other pods.
	victimPatience = 30 * time.Second
	// diskSettle is how long an evicted pod's files are given to go.
	diskSettle = 5 * time.Second
	// maxBlindRounds is how often a failed measurement of the disk is repeated.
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
func newPressure(thresholds []Threshold) pressure {
	p := pressure{conditions: conditions{until: map[v1.NodeConditionType]lifecycle.Instant{}}}
	for _, t := range thresholds {
		p.alarms = append(p.alarms, &alarm{Threshold: t})
		if t.Signal == MemoryAvailable {
			t.Signal = PodMemoryAvailable
			p.alarms = append(p.alarms, &alarm{Threshold: t})
		}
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

func (s Signal) condition() v1.NodeConditionType {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.NodeMemoryPressure
	case PIDAvailable:
		return v1.NodePIDPressure
	default:
		return v1.NodeDiskPressure
	}
}

func (s Signal) resource() v1.ResourceName {
	switch s {
	case MemoryAvailable, PodMemoryAvailable:
		return v1.ResourceMemory
	case PIDAvailable:
		return "pids"
	case NodeFSInodesFree, ImageFSInodesFree:
		return "inodes"
	default:
		return v1.ResourceEphemeralStorage
	}
}

func (s Signal) onImageFS() bool { return s == ImageFSAvailable || s == ImageFSInodesFree }

func (s Signal) scope() Scope {
	if s.condition() == v1.NodeDiskPressure {
		return scopeDisk
	}
	return scopeMemory
}

// read returns what is left and the capacity, which is zero if it was not measured.
func (s Signal) read(node *backend.NodeStats) (left, capacity int64) {
	memory, fs := node.Memory, node.Filesystem
	if s.onImageFS() {
		fs = node.ImageFilesystem
	}
	switch s {
	case PodMemoryAvailable:
		memory = cmp.Or(node.AllPods, &backend.Usage{}).Memory
		fallthrough
	case MemoryAvailable:
		if memory != nil {
			return int64(memory.Limit) - int64(memory.WorkingSet), int64(memory.Limit)
		}
	case PIDAvailable:
		if node.Processes != nil {
			return int64(node.MaxProcesses) - int64(*node.Processes), int64(node.MaxProcesses)
		}
	case NodeFSAvailable, ImageFSAvailable:
		if fs != nil {
			return int64(fs.Available), int64(fs.Capacity)
		}
	case NodeFSInodesFree, ImageFSInodesFree:
		if fs != nil {
			return int64(fs.InodesFree), int64(fs.Inodes)
		}
	}
	return 0, 0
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
		l.measure(scopeLimits, backend.StatsOptions{Pods: limited})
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
	switch {
	case stats == nil:
	case scope == scopeLimits:
		l.enforceLimits(stats.Pods)
	case p.outdated[scope]:
		l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
	case scope == scopeNode:
		p.node = stats.Node
		l.readAlarms(now)
		l.answerAlarms(now)
	case !p.unsettled:
		l.chooseVictim(now, scope, stats)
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
			goal += a.MinReclaim.Of(capacity)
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

// answerAlarms asks what the pods use. The containers of finished pods go before any
// running pod does, and then the unused images.
func (l *Ledger) answerAlarms(now lifecycle.Instant) {
	p := &l.pressure
	if a := p.firing(scopeMemory); a != nil && p.mayEvict(now, a) {
		l.measure(scopeMemory, backend.StatsOptions{OnlyCPUAndMemory: true})
	}
	switch a := p.firing(scopeDisk); {
	case a == nil:
		l.images.purge = noPurge
	case !p.mayEvict(now, a) || now < p.diskAt:
	case l.shedFinished():
		p.diskAt = now.Add(diskSettle)
	case l.config.Backends[""].CollectsImages && l.images.purge != purged && (a.Signal.onImageFS() || oneDisk(&p.node)):
		l.purgeImages()
	default:
		l.measure(scopeDisk, backend.StatsOptions{})
	}
}

// shedFinished reports whether any finished pod had not been asked yet.
func (l *Ledger) shedFinished() (asked bool) {
	for _, e := range l.entries {
		if e.claim == released && e.admitted && !e.evicted && !e.shed && !e.gone {
			e.shed, asked = true, true
			l.tell(e, lifecycle.Shed{})
		}
	}
	return asked
}

// blind reports whether a round must be repeated because no writable layer was measured.
// A runtime that never tells still cannot let the disk fill.
func (p *pressure) blind(pods []backend.PodStats) bool {
	measured := slices.ContainsFunc(pods, func(pod backend.PodStats) bool {
		return slices.ContainsFunc(pod.Containers, func(c backend.ContainerStats) bool { return c.Rootfs != nil })
	})
	if measured || p.blindRounds == maxBlindRounds {
		p.blindRounds = 0
		return false
	}
	p.blindRounds++
	return true
}

func oneDisk(node *backend.NodeStats) bool {
	a, b := node.Filesystem, node.ImageFilesystem
	return a == nil || b == nil || a.Device == b.Device && a.Capacity == b.Capacity
}

// victimStopped has the node measured again, since what is known of it is now too dark.
func (l *Ledger) victimStopped() {
	p := &l.pressure
	p.victim, p.unsettled, p.outdated = nil, true, p.measuring
	l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
}

// chooseVictim evicts one pod, in the kubelet's order: those that use more than they
// asked for, then the lowest priority, then the greatest excess.
func (l *Ledger) chooseVictim(now lifecycle.Instant, scope Scope, stats *backend.Stats) {
	p, pods := &l.pressure, stats.Pods
	a := p.firing(scope)
	if a == nil || !p.mayEvict(now, a) {
		return
	}
	// The cause may have gone since the alarm, and then the greatest user is innocent.
	if left, capacity := a.Signal.read(&stats.Node); capacity > 0 && left >= a.threshold+a.MinReclaim.Of(capacity) {
		return
	}
	if scope == scopeDisk && (a.Signal.onImageFS() || oneDisk(&p.node)) && p.blind(pods) {
		return
	}
	name := a.Signal.resource()
	type candidate struct {
		*entry
		used, asked int64
	}
	var candidates []candidate
	for i := range pods {
		e := l.byUID[pods[i].Ref.UID]
		if e == nil || !e.holds() || e.granted == nil || e.critical() || e.evicted && (a.Soft || !e.evictedSoftly) {
			continue
		}
		asked := e.requests[name]
		candidates = append(candidates, candidate{e, usage(a.Signal, &pods[i], e.granted, oneDisk(&p.node)), asked.Value()})
	}
	l.orders = append(l.orders, Warn{Reason: "EvictionThresholdMet", Message: "Attempting to reclaim " + string(name)})
	if len(candidates) == 0 {
		return
	}
	victim := slices.MinFunc(candidates, func(x, y candidate) int {
		return cmp.Or(
			firstIf(x.used > x.asked, y.used > y.asked), cmp.Compare(x.priority(), y.priority()),
			cmp.Compare(y.used-y.asked, x.used-x.asked), cmp.Compare(x.id.UID, y.id.UID))
	})
	var grace time.Duration
	if a.Soft {
		grace = l.config.Protection.MaxPodGrace
	}
	victim.evicted, victim.evictedSoftly = true, a.Soft
	p.victim, p.patience, l.images.purge = victim.entry, now.Add(grace+victimPatience), noPurge
	l.evict(victim.entry, lifecycle.CauseEvicted, grace, "Evicted", fmt.Sprintf(
		"The node was low on resource: %s. Threshold quantity: %s, available: %s. The pod was using %s, request is %s.",
		name, quantity(a.threshold), quantity(a.left), quantity(victim.used), quantity(victim.asked)))
}

func quantity(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() }

// usage returns how much of a signal's resource a pod would give back.
func usage(signal Signal, stats *backend.PodStats, pod *v1.Pod, oneDisk bool) int64 {
	switch signal.condition() {
	case v1.NodeMemoryPressure:
		if stats.Memory != nil {
			return int64(stats.Memory.WorkingSet)
		}
		var sum uint64
		for _, c := range stats.Containers {
			sum += cmp.Or(c.Memory, &backend.MemoryStats{}).WorkingSet
		}
		return int64(sum)
	case v1.NodePIDPressure:
		return int64(*cmp.Or(stats.Processes, new(uint64)))
	}
	used := diskUsage(stats, pod, oneDisk || signal.onImageFS(), oneDisk || !signal.onImageFS())
	if signal.resource() == v1.ResourceEphemeralStorage {
		return int64(used.Used)
	}
	return int64(used.InodesUsed)
}

// unwelcome returns why the node takes no new pod like this one at present. Under
// memory pressure alone, it takes those that say what they need.
func (l *Ledger) unwelcome(e *entry) lifecycle.Problem {
	conditions := l.pressure.holding
	if len(conditions) == 0 || e.critical() {
		return lifecycle.Problem{}
	}
	if len(conditions) == 1 && conditions[0] == v1.NodeMemoryPressure {
		taint := &v1.Taint{Key: v1.TaintNodeMemoryPressure, Effect: v1.TaintEffectNoSchedule}
		if backend.QOSClass(e.wanted) != v1.PodQOSBestEffort || tolerates(e.wanted, taint) {
			return lifecycle.Problem{}
		}
	}
	return lifecycle.Problem{Reason: "Evicted", Message: fmt.Sprintf("The node had condition: %v.", conditions)}
}

func tolerates(pod *v1.Pod, taint *v1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), taint, true) })
}
