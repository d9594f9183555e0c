package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/lifecycle"
)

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
		name, formatBytes(a.threshold), formatBytes(a.left), formatBytes(victim.used), formatBytes(victim.asked)))
}

// victimStopped has the node measured again, since what is known of it is now too dark.
func (l *Ledger) victimStopped() {
	p := &l.pressure
	p.victim, p.unsettled, p.outdated = nil, true, p.measuring
	l.measure(scopeNode, backend.StatsOptions{OnlyNode: true})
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

func formatBytes(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() }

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
