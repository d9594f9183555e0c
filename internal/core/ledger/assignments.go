package ledger

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// Holder is a pod, and what it has to itself.
type Holder struct {
	UID types.UID
	// Spec is nil if no source or record has given it.
	Spec *v1.Pod
	// Active is set from its admission until it has no process left. Only then has it a grant.
	Active bool
	Grant  *placement.Grant
}

// Holders returns every pod that the ledger knows of.
func (l *Ledger) Holders() (all []Holder) {
	for _, e := range l.entries {
		h := Holder{UID: e.id.UID, Spec: e.granted, Active: e.admitted && e.usesResources() || e.holds()}
		if e.holds() {
			h.Grant = e.assigned.grant
		}
		all = append(all, h)
	}
	for _, uid := range slices.Sorted(maps.Keys(l.unclaimed)) {
		all = append(all, Holder{UID: uid, Active: true, Grant: l.unclaimed[uid]})
	}
	return all
}

// SetInventory takes what the device plugins offer. A plugin that has connected ends the back-off of the pods that have its devices.
func (l *Ledger) SetInventory(inventory placement.Inventory) []Order {
	old := l.inventory
	l.inventory = placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{}, Awaited: old.Awaited, Incomplete: inventory.Incomplete}
	for name := range old.Pools {
		l.inventory.Pools[name] = placement.Pool{}
	}
	maps.Copy(l.inventory.Pools, inventory.Pools)
	for _, e := range l.entries {
		for _, d := range e.assigned.grant.AllDevices {
			if now := inventory.Pools[d.Resource].Endpoint; now != 0 && now != old.Pools[d.Resource].Endpoint && e.holds() {
				l.tell(e, lifecycle.Retry{})
				break
			}
		}
	}
	l.reportHealth()
	return l.admitAndFlush()
}

// noteResources remembers that a recorded pod's resources are a plugin's, in case the checkpoint does not.
func (l *Ledger) noteResources(grant *placement.Grant) {
	for _, d := range grant.AllDevices {
		if _, known := l.inventory.Pools[d.Resource]; !known && len(d.List) > 0 {
			l.inventory.Pools[d.Resource] = placement.Pool{}
		}
	}
}

// announceGrants passes on what follows from a change of the grants that are held.
func (l *Ledger) announceGrants() {
	placer := l.config.Placer
	if placer == nil {
		return
	}
	held := l.heldGrants(func(*entry) bool { return true })
	if l.announced && slices.Equal(held, l.held) {
		return
	}
	l.held, l.announced = held, true
	l.emit(GrantsChanged{})
	l.reportHealth()

	// Once containers have been kept to some CPUs, they must also be given back the rest.
	l.pinning = l.pinning || placer.Policy().StaticCPUs || slices.ContainsFunc(held, func(g *placement.Grant) bool { return len(g.Pinned()) > 0 })
	if !l.pinning {
		return
	}
	if shared := placer.SharedCPUs(held).String(); shared != l.sharedCPUs {
		l.sharedCPUs = shared
		for _, e := range l.entries {
			if l.places(e) {
				l.tell(e, lifecycle.SharedCPUs(shared))
			}
		}
	}
}

func (l *Ledger) reportHealth() {
	for _, e := range l.entries {
		if !e.holds() {
			continue
		}
		if health, ok := l.inventory.Health(e.assigned.grant); ok && len(health) > 0 && !equality.Semantic.DeepEqual(health, e.assigned.health) {
			e.assigned.health = health
			l.tell(e, lifecycle.DeviceHealth(health))
		}
	}
}

// announceSettled says once which pods may have a process, when every source and runtime has been heard.
func (l *Ledger) announceSettled() {
	if l.settled || l.config.Placer == nil || l.present == nil || !l.SourcesListed() {
		return
	}
	l.settled = true
	var pods []types.UID
	for _, e := range l.entries {
		if e.reservation != released {
			pods = append(pods, e.id.UID)
		}
	}
	for _, f := range l.found {
		pods = append(pods, f.id.UID)
	}
	l.emit(Settled{Pods: pods})
}

// pinnedResize returns why a pod's resize would change CPUs or memory that are placed.
func (l *Ledger) pinnedResize(e *entry) lifecycle.Problem {
	if l.places(e) {
		if why := l.config.Placer.RefuseResize(e.granted, e.wanted, e.assigned.grant); why != "" {
			return lifecycle.Problem{Reason: v1.PodReasonInfeasible, Message: why}
		}
	}
	return lifecycle.Problem{}
}
