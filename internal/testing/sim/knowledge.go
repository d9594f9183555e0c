package sim

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// noteInput records what a pod's machine is about to be told. The checks use that only to
// tell what the agent had no way to know from what it got wrong.
func (w *world) noteInput(k *worker, in lifecycle.Input, ended *call) {
	p := k.pod
	w.noteVolumeInput(k, in, ended)
	switch in := in.(type) { //nolint:gochecksumtype // The checks need no other input.
	case lifecycle.Spec:
		if grace := in.Pod.DeletionGracePeriodSeconds; grace != nil {
			w.toldToEnd(k, *grace)
		}
		p.told = in.Pod
		for r := range p.runs {
			r.noteChange()
		}
		if in.Resize.Reason != "" {
			w.note(resizePending)
		}
	case lifecycle.Gone:
		grace := p.scenario.grace
		if spec := k.machine.Spec(); spec == nil {
			w.note(orphanFound)
		} else if spec.DeletionGracePeriodSeconds != nil {
			grace = *spec.DeletionGracePeriodSeconds
		}
		w.toldToEnd(k, grace)
	case lifecycle.Evict:
		w.toldToEnd(k, min(p.scenario.grace, int64(in.MaxGrace/time.Second)))
	case lifecycle.Admitted:
		p.admittedAt = cmp.Or(p.admittedAt, w.now)
	case lifecycle.AdmissionPending:
		k.awaitsGrant, k.waitReason = in.Reason != "", in.Reason
	case lifecycle.Granted:
		k.awaitsGrant, k.waitReason = in.Pending != lifecycle.Problem{}, in.Pending.Reason
		if in.Pending.Reason != "" {
			w.note(grantAwaited)
		}
	case lifecycle.Restart:
		p.irregular = true
		m := p.container(in.Container)
		for _, r := range m.runs {
			if m.role != ephemeral && cmp.Or(m.policy, p.scenario.policy) != v1.RestartPolicyNever && !r.exitKnown {
				r.replaceable = "an operator"
			}
		}
	case lifecycle.Result:
		w.noteResult(ended, in)
	}
}

// noteChange marks a run that differs from the spec in a way that calls for a restart.
func (r *run) noteChange() {
	spec := specOf(r.pod.told, r.container.name)
	if r.exitKnown || spec == nil {
		return
	}
	switch {
	case spec.Image != r.image:
		r.replaceable = "a new image"
	case r.container.resizeRestarts && milliCPUOf(&spec.Resources) != r.milliCPU:
		r.replaceable = "a resize"
	}
}

func (w *world) noteResult(c *call, result lifecycle.Result) {
	p := c.worker.pod
	for _, found := range result.Found.Containers {
		if r := p.existing(lifecycle.RunID{Name: found.Name, Attempt: found.Attempt}); r != nil && r.id == found.ID {
			r.exitKnown = r.exitKnown || found.Exit != nil
		}
	}
	switch a := c.Action.(type) { //nolint:gochecksumtype // The checks need no other result.
	case lifecycle.RunSandbox:
		if s := p.existingSandbox(a.Attempt); s != nil {
			s.late = result.Err != nil
		}
	case lifecycle.Create:
		if r := p.existing(a.RunID); r != nil && !r.startAsked {
			r.late = result.Err != nil
		}
	case lifecycle.Probe:
		if c.run != nil {
			c.run.probed(a.Kind, result)
		}
	}
}

func (r *run) probed(kind backend.ProbeKind, result lifecycle.Result) {
	pr := r.probing(kind)
	pr.inFlight = false
	if result.Err != nil || result.Probe.Stalled != 0 {
		return
	}
	if result.Probe.Passed {
		pr.passed, pr.failures = true, 0
		r.unreadyWritten = r.unreadyWritten && kind != backend.Readiness
		return
	}
	pr.failures++
	pr.tripped = pr.tripped || pr.failures >= r.container.threshold
	if pr.tripped && kind != backend.Readiness {
		r.failure = "its " + string(kind) + " probe"
	}
}

func (w *world) toldToEnd(k *worker, grace int64) {
	p := k.pod
	k.deleted = true
	deadline := w.now + time.Duration(grace)*time.Second
	// An orphan learns its grace period when it first inspects the runtime.
	if k.machine.Spec() == nil && k.machine.State() == lifecycle.StateInspecting && !k.machine.Admitted {
		w.promiseStop(p, deadline)
		return
	}
	if p.killBy == 0 || deadline < p.killBy {
		p.killBy, p.killByKnown = deadline, w.now
		w.promiseStop(p, deadline)
	}
}

// agentDied notes what the next agent may not know.
func (w *world) agentDied(p *pod) {
	if p.unrecorded {
		p.forget()
	}
	// The next agent reads an API pod's phase and newest runs from the API server.
	if !p.scenario.static {
		p.shown.last = nil
		if p.record == nil || !p.record.Ended {
			p.shown.phase = ""
		}
	}
	if p.record == nil || w.now < p.killByKnown+writeTime {
		p.killBy = 0
	}
	if p.record == nil || !p.record.Admitted {
		p.wallTimed, p.unaccounted = true, p.unaccounted || p.admittedAt != 0
	}
	for r := range p.runs {
		// The agent need not have stored an exit that it never published.
		r.exitKnown = r.exitKnown && p.shown.hasExit(r.id)
		p.irregular, r.adopted = p.irregular || r.lost(), true
		for i := range r.probes {
			r.probes[i].inFlight = false
		}
	}
}

// writeTime is time enough to store a record, when nothing is wrong.
const writeTime = 100 * time.Millisecond

// forget notes that the next agent starts without what the last one knew.
func (p *pod) forget() {
	p.recordLost, p.unaccounted, p.wallTimed, p.irregular, p.unrecorded = true, true, true, true, false
	p.killBy, p.shown = 0, history{}
	for r := range p.runs {
		r.exitKnown, r.forgotten = false, true
	}
}

// resetStaticPod begins a static pod's history anew, once nothing is left of it.
func (w *world) resetStaticPod(p *pod) {
	if !p.scenario.static {
		return
	}
	p.life = life{dropped: !p.wanted, graceEnds: w.now}
	p.sandboxes = keepIf(p.sandboxes, func(s *sandbox) bool { return !s.removed })
	for _, m := range p.containers {
		m.runs = keepIf(m.runs, func(r *run) bool { return !r.removed })
	}
	if o := w.objectOf(p); o != nil {
		o.written = history{}
	}
}

func keepIf[T any](all []*T, test func(*T) bool) (kept []*T) {
	for _, item := range all {
		if test(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
