package claims

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Status says how far a pod's claims are: towards ready or, once it is released, towards gone.
// If nothing is set, a call is under way.
type Status struct {
	Done bool
	// Problem is what the pod waits for, or the last error.
	Problem string
	// DriverAbsent says that the problem is a driver which is not there.
	DriverAbsent bool
}

// Wanted reports whether a pod has asked for its claims.
func (m *Machine) Wanted(uid types.UID) bool {
	p := m.pod(uid)
	return p != nil && p.spec != nil
}

// Status returns that of a pod which has asked for its claims or been released.
func (m *Machine) Status(uid types.UID) Status {
	if p := m.pod(uid); p != nil {
		return p.status
	}
	return Status{Done: true}
}

// reportStatuses also forgets the pods that are released, and hold nothing.
func (m *Machine) reportStatuses() {
	m.pods = slices.DeleteFunc(m.pods, func(p *pod) bool {
		status := m.statusOf(p)
		gone := p.released && status.Done
		if status != p.status || gone {
			p.status = status
			m.emit(Changed{p.uid})
		}
		return gone
	})
}

func (m *Machine) statusOf(p *pod) Status {
	if p.spec == nil && !p.released {
		return Status{}
	}
	if len(p.wanted) > 0 && !p.released {
		return Status{Problem: m.obstacle(p)}
	}
	held := m.heldBy(p)
	status := Status{Done: !p.released || len(held) == 0}
	for _, c := range held {
		if !p.released && c.undoMayLand {
			continue // It is from before the agent started, and the pod no longer names it.
		}
		if !p.released && c.changed > m.saved {
			status.Done = false
			if m.saving.problem != "" {
				status.Problem = "the claims cannot be recorded: " + m.saving.problem
			}
		}
		for _, part := range c.parts {
			if p.released && part.state == down || !p.released && part.state == up {
				continue
			}
			if _, connected := m.drivers.endpointOf(part.driver); !connected && !part.task.busy {
				return Status{Problem: "the DRA driver " + part.driver + " is not registered, or does not listen", DriverAbsent: true}
			}
			status.Done, status.Problem = false, cmp.Or(status.Problem, part.task.problem)
		}
	}
	return status
}

// Claims returns what a pod's record keeps of the claims that it holds.
func (m *Machine) Claims(uid types.UID) (all lifecycle.Claims) {
	for _, c := range m.heldBy(m.pod(uid)) {
		all = append(all, lifecycle.Claim{UID: c.UID, Name: c.Name, Drivers: slices.Sorted(maps.Keys(c.stored().Drivers))})
	}
	return all
}

// FromRecords returns the claims that the pods' records name, for when the stored ones are lost.
func FromRecords(records []*lifecycle.Record) (all []Stored) {
	for _, r := range records {
		if r.Claims == nil || r.Ended {
			continue
		}
		for _, c := range *r.Claims {
			i := slices.IndexFunc(all, func(s Stored) bool { return s.UID == c.UID })
			if i < 0 {
				i, all = len(all), append(all, Stored{Ref: Ref{c.UID, r.Namespace, c.Name}, Drivers: map[string][]Device{}})
			}
			all[i].Pods = append(all[i].Pods, r.UID)
			for _, driver := range c.Drivers {
				all[i].Drivers[driver] = nil
			}
		}
	}
	return all
}

// used returns the claim behind one of a pod's references, or nil if the pod does not hold it.
func (m *Machine) used(uid types.UID, use Use) *claim {
	// Of two with one name, the pod has asked for the newer.
	for _, c := range slices.Backward(m.heldBy(m.pod(uid))) {
		if c.Name == use.Claim {
			return c
		}
	}
	return nil
}

// OfContainer returns the claims that a container refers to, each once and with all its devices.
func (m *Machine) OfContainer(pod *v1.Pod, container *v1.Container) (all []Stored) {
	for _, use := range UsesOf(pod, container) {
		if c := m.used(pod.UID, use); c != nil && !slices.ContainsFunc(all, func(s Stored) bool { return s.UID == c.UID }) {
			all = append(all, c.stored())
		}
	}
	return all
}

// CDIDevices returns the names of a container's devices. It fails unless the pod's claims are ready.
func (m *Machine) CDIDevices(pod *v1.Pod, container *v1.Container) (names []string, ready bool) {
	p := m.pod(pod.UID)
	for _, use := range UsesOf(pod, container) {
		c := m.used(pod.UID, use)
		if c == nil || p.released || p.spec == nil || slices.ContainsFunc(c.parts, func(part *part) bool { return part.state != up }) {
			return nil, false
		}
		for _, part := range c.parts {
			for _, d := range part.devices {
				if use.includes(d) {
					names = append(names, d.CDI...)
				}
			}
		}
	}
	return names, true
}
