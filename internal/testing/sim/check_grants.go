package sim

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// checkGrantCall checks the order of the work on devices, CPUs and claims, as a call is issued.
func (w *world) checkGrantCall(c *call) {
	p := c.worker.pod
	switch a := c.Action.(type) { //nolint:gochecksumtype // Other actions do not concern them.
	case lifecycle.RunSandbox:
		w.checkPrepared(c, a.Grant)
	case lifecycle.Create:
		w.checkPrepared(c, a.Grant)
		if m := c.container; m.devices > 0 && w.schedule.node.managers.preStarts && !m.devicesReadied && !p.grantLost() {
			w.fail(ReadyBeforeUse, "%v: %v is issued before the plugin has readied its devices", p, c)
		}
	case lifecycle.PrepareClaims:
		// The driver may still be at work on the unprepare.
		if p.claim.released && !p.recordLost {
			w.fail(UndoneInOrder, "%v: its claim is prepared after its release was asked for", p)
		}
	case lifecycle.ReleaseClaims:
		p.claim.released = true
		w.checkClaimUnused(p)
	}
}

// checkPrepared checks a call that makes a sandbox or a container.
func (w *world) checkPrepared(c *call, grant *placement.Grant) {
	p := c.worker.pod
	if p.scenario.claim && p.claim.preparedBy != c.worker.agent {
		w.fail(ReadyBeforeUse, "%v: %v is issued, and its claim is not prepared", p, c)
	}
	stored := w.checkpoint.grants[p.uid]
	for _, a := range grant.All() {
		if has := stored.Of(a.Container); has.CPUs != a.CPUs || !slices.Equal(idsOf(has), idsOf(a)) {
			w.fail(UndoneInOrder, "%v: %v is issued, and the checkpoint lacks the grant of %s", p, c, a.Container)
		}
	}
}

func idsOf(a placement.Assignment) (ids []string) {
	for _, d := range a.Devices {
		ids = append(ids, d.IDs()...)
	}
	return slices.Sorted(slices.Values(ids))
}

func (w *world) checkClaimUnused(p *pod) {
	if r := p.find((*run).alive); r != nil && p.scenario.claim {
		w.fail(KeptDuringUse, "%v: its claim is unprepared while %v runs", p, r)
	}
}

// checkDevicesUnused checks a call as it reaches the plugin, which may reset the devices.
func (w *world) checkDevicesUnused(c *call, ids []string) {
	for _, other := range w.pods {
		r := other.find(func(r *run) bool { return r.alive() && overlap(r.devices, ids) })
		if r != nil && other != c.worker.pod && !other.grantLost() && !c.worker.pod.grantLost() {
			w.fail(OneOwner, "%v: %v names a device that %v of %v has", c.worker.pod, c, r, other)
		}
	}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}

func (r *run) pinned() bool { return r.container.ownCPUs() > 0 }

// checkOwnership checks a container's devices, CPUs and claim as its process starts.
func (w *world) checkOwnership(r *run) {
	p, m := r.pod, r.container
	m.devicesReadied = false
	if p.scenario.claim && !p.claim.held {
		w.fail(ReadyBeforeUse, "%v: %v starts after its claim was unprepared", p, r)
	}
	if !w.schedule.node.managers.on || p.grantLost() {
		return
	}
	if len(r.devices) != m.devices || r.pinned() && r.cpus.Size() != m.ownCPUs() || r.cpus.IsEmpty() {
		w.fail(ReadyBeforeUse, "%v: %v starts with the devices %v and the CPUs %q, which is not what it asks for", p, r, r.devices, r.cpus)
	}
	for _, id := range r.devices {
		if last := w.plugin.allocated[id]; last == nil || last != p && !last.grantLost() {
			w.fail(ReadyBeforeUse, "%v: %v starts, and %s was not last allocated to it in this boot", p, r, id)
		}
	}
	for _, other := range w.pods {
		for rival := range other.runs {
			if rival.alive() && !other.grantLost() {
				w.checkRivals(r, rival)
			}
		}
	}
}

func (w *world) checkRivals(r, rival *run) {
	sharesCPUs := func() bool { return rival.alive() && r.alive() && !r.cpus.Intersection(rival.cpus).IsEmpty() }
	switch {
	case overlap(r.devices, rival.devices):
		w.fail(OneOwner, "%v: %v starts with %v, while %v of %v has %v", r.pod, r, r.devices, rival, rival.pod, rival.devices)
	case r.pinned() && rival.pinned() && !r.cpus.Intersection(rival.cpus).IsEmpty():
		w.fail(OneOwner, "%v: %v starts on the CPUs %s, while %v of %v owns %s", r.pod, r, r.cpus, rival, rival.pod, rival.cpus)
	case r.pinned() != rival.pinned():
		guest := r
		if r.pinned() {
			guest = rival
		}
		w.promise(promise{OneOwner, guest.pod, w.detectionTime(), &guest.container.excused, func() string {
			if sharesCPUs() {
				return fmt.Sprintf("%v is still on the CPUs %s, of which one is another container's own", guest, guest.cpus)
			}
			return ""
		}})
	}
}

// fitsBeside reports whether a pod's devices and CPUs are there, beside those of the other pods that count.
func (w *world) fitsBeside(p *pod, healthy int, counts func(*pod) bool) bool {
	fits := func(of func(*containerScenario) int, left int) bool {
		for _, other := range w.pods {
			if other != p && counts(other) {
				left -= other.scenario.demand(of)
			}
		}
		return p.scenario.demand(of) <= max(left, 0)
	}
	return fits((*containerScenario).ownDevices, healthy) && fits((*containerScenario).ownCPUs, assignableCPUs)
}

// checkShortage checks a pod's rejection for lack of devices or CPUs.
func (w *world) checkShortage(k *worker, in lifecycle.Rejected) {
	w.note(rejectedForShortage)
	// A plugin that offers nothing is no reason.
	healthy := len(k.agent.pool.Healthy())
	if healthy == 0 {
		healthy = len(deviceIDs())
	}
	stays := func(other *pod) bool {
		if known := k.agent.worker(other.uid); known != nil {
			admitted := other.admittedAt != 0 || known.machine.Admitted || known.inboxAdmits()
			return !known.deleted && !known.released && !known.machine.Ended && (admitted || known.hasEarmark())
		}
		return other.inRuntime()
	}
	if w.fitsBeside(k.pod, healthy, stays) {
		w.fail(PluginOnlyDelays, "%v is rejected, though there is enough beside the pods that stay: %s", k.pod, in.Message)
	}
}

// hasEarmark reports whether a critical pod waits for a preempted one to stop, or after that for
// the plugin's advice. Its devices and CPUs are set aside meanwhile.
func (k *worker) hasEarmark() bool {
	return k.pod.scenario.static && slices.ContainsFunc(k.agent.world.pods, func(victim *pod) bool {
		stopping := k.agent.worker(victim.uid)
		return victim.evicted == lifecycle.CausePreempted && (k.questions > 0 || stopping != nil && !stopping.released)
	})
}

func (k *worker) inboxAdmits() bool {
	return slices.Contains(k.inbox, lifecycle.Input(lifecycle.Admitted{}))
}

// mayWaitForGrant reports whether a pod waits for its grant, and has a reason that will not pass.
func (w *world) mayWaitForGrant(k *worker) bool {
	if !k.awaitsGrant || k.pod.scenario.deadline != 0 && k.machine.Admitted {
		return false
	}
	holds := func(other *pod) bool {
		known := w.agent.worker(other.uid)
		return known != nil && !known.machine.Ended && !known.awaitsGrant
	}
	runsBlind := func(p *pod) bool { return p.grantLost() && p.find((*run).alive) != nil }
	if k.waitReason == "" {
		return runsBlind(k.pod)
	}
	return slices.ContainsFunc(w.pods, runsBlind) || k.machine.Admitted && !w.fitsBeside(k.pod, len(w.healthyDevices()), holds)
}

// wrongGrants says what is wrong with the CPUs of a pod that has converged, or with the health that it shows.
func (w *world) wrongGrants(p *pod, s *v1.PodStatus) (Check, string) {
	if !w.schedule.node.managers.on || slices.ContainsFunc(w.pods, (*pod).grantLost) {
		return "", ""
	}
	mayPin := func(other *pod) bool {
		k := w.agent.worker(other.uid)
		return k != nil && !k.machine.Ended && other.scenario.demand((*containerScenario).ownCPUs) > 0
	}
	for r := range p.runs {
		if !r.alive() {
			continue
		}
		for _, other := range w.pods {
			if owner := other.find(func(o *run) bool { return o != r && o.alive() && o.pinned() && !o.cpus.Intersection(r.cpus).IsEmpty() }); owner != nil {
				return OneOwner, fmt.Sprintf("%v is on a CPU that %v of %v owns", r, owner, other)
			}
		}
		if !slices.ContainsFunc(w.pods, mayPin) && r.cpus.String() != machineCPUs {
			return UndoneInOrder, fmt.Sprintf("%v is kept to the CPUs %s, and no pod owns the others", r, r.cpus)
		}
		// The API server may not let an entry that another writer has forged be replaced.
		if e := entryOf(s, r.container.name); r.container.role == regular && e.State.Running != nil && !w.showsHealth(r, e) {
			return StatusConverges, fmt.Sprintf("the health of the devices of %v is not shown as it is", r)
		}
	}
	return "", ""
}

func (w *world) showsHealth(r *run, e *v1.ContainerStatus) bool {
	var shown []string
	for _, status := range e.AllocatedResourcesStatus {
		for _, device := range status.Resources {
			id := string(device.ResourceID)
			if shown = append(shown, id); slices.Contains(w.healthyDevices(), id) != (device.Health == v1.ResourceHealthStatusHealthy) {
				return false
			}
		}
	}
	return slices.Equal(slices.Sorted(slices.Values(shown)), r.devices)
}

// stillHeld names what a pod that has finished or gone still holds, or is "".
func (w *world) stillHeld(p *pod) string {
	switch {
	case p.claim.held:
		return "its claim is not unprepared"
	case w.checkpoint.grants[p.uid] != nil:
		return "the checkpoint still has its grant"
	}
	return ""
}
