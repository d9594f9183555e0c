package sim

import (
	"bytes"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/statussync"
)

const reasonUnknown = "ContainerStatusUnknown"

// history is what has been published of a pod, and may never be taken back.
type history struct {
	last *v1.PodStatus
	// phase is empty until it is terminal.
	phase v1.PodPhase
	exits []*v1.ContainerStateTerminated
}

func (h *history) exit(id string) *v1.ContainerStateTerminated {
	return first(h.exits, func(t *v1.ContainerStateTerminated) bool { return t.ContainerID == id })
}

func (h *history) hasExit(id string) bool { return h.exit(id) != nil }

func exitsOf(e *v1.ContainerStatus) [2]*v1.ContainerStateTerminated {
	return [...]*v1.ContainerStateTerminated{e.State.Terminated, e.LastTerminationState.Terminated}
}

func (p *pod) runByID(id string) *run { return p.find(func(r *run) bool { return r.id == id }) }

// checkHistory adds a status to a history. With excused, the agent had no memory of that
// history, and may differ from it where the runtime's evidence has gone too.
func (w *world) checkHistory(p *pod, h *history, s *v1.PodStatus, excused bool) {
	if h.phase != "" && s.Phase != h.phase {
		w.fail(HistoryGrows, "%v: the phase %s becomes %s", p, h.phase, s.Phase)
	}
	for e := range entries(s) {
		for _, t := range exitsOf(e) {
			if t == nil || t.ContainerID == "" || t.Reason == forgedReason {
				continue
			}
			old := h.exit(t.ContainerID)
			if r := p.runByID(t.ContainerID); old == nil {
				h.exits = append(h.exits, t)
			} else if old.ExitCode != t.ExitCode && (!excused || r != nil && !r.removed) {
				w.fail(HistoryGrows, "%v: the exit code of %v goes from %d to %d", p, r, old.ExitCode, t.ExitCode)
			}
		}
		if e.State.Running != nil && h.hasExit(e.ContainerID) {
			w.fail(HistoryGrows, "%v: %v is running again after its exit", p, p.runByID(e.ContainerID))
		}
		if h.last == nil {
			continue
		}
		if old := entryOf(h.last, e.Name); old != nil && e.RestartCount < old.RestartCount && !excused {
			w.fail(HistoryGrows, "%v: the restart count of %s goes from %d to %d", p, e.Name, old.RestartCount, e.RestartCount)
		}
	}
	h.last = s
	if terminal(s.Phase) {
		h.phase = s.Phase
	}
}

// checkStatus checks a status as it is given to the publisher.
func (w *world) checkStatus(k *worker, s *v1.PodStatus) {
	p := k.pod
	if w.tracing && (p.shown.last == nil || statusText(p.shown.last) != statusText(s)) {
		w.log(p, "shows %s", statusText(s))
	}
	for e := range entries(s) {
		w.checkEntry(p, e)
	}
	if terminal(s.Phase) && p.shown.phase == "" {
		w.checkEnd(k, s)
	}
	if conditionOf(s, v1.PodReady) == v1.ConditionTrue {
		for e := range entries(s) {
			if role := p.container(e.Name).role; !e.Ready && (role == regular || role == sidecar) {
				w.fail(ReadyNeedsPass, "%v is Ready, and %s is not", p, e.Name)
			}
		}
	}
	if p.foreignTerminal && p.shown.phase != s.Phase {
		// Another writer got in first, and the API server's phase stands.
		p.shown.phase = ""
	}
	w.checkHistory(p, &p.shown, s, false)
}

func (w *world) checkEntry(p *pod, e *v1.ContainerStatus) {
	m := p.container(e.Name)
	for _, t := range exitsOf(e) {
		if t != nil {
			w.checkExit(p, m, t)
		}
	}
	if e.State.Running == nil {
		return
	}
	r := p.runByID(e.ContainerID)
	switch {
	case r == nil && e.ContainerID == "" && p.recordLost:
		return
	case r == nil || !r.ran() || r.container != m || int32(r.attempt) != e.RestartCount:
		w.fail(StatusIsTrue, "%v: %s#%d (%s) is shown as running, and has never run", p, e.Name, e.RestartCount, e.ContainerID)
		return
	case !w.postStartDone(r):
		w.fail(StartOrder, "%v: %v is shown as running before its postStart hook", p, r)
	}
	readiness := r.probing(backend.Readiness)
	switch {
	case *e.Started && m.startup && !r.probing(backend.Startup).passed:
		w.fail(ReadyNeedsPass, "%v: %v is shown as started, and has not passed its startup probe", p, r)
	case e.Ready && (!*e.Started || m.readiness && !readiness.passed):
		w.fail(ReadyNeedsPass, "%v: %v is shown as ready, and has not passed its probes", p, r)
	}
}

func (w *world) checkExit(p *pod, m *container, t *v1.ContainerStateTerminated) {
	r := p.runByID(t.ContainerID)
	switch t.Reason {
	case "OOMKilled":
		w.note(oomShown)
	case reasonUnknown:
		w.note(exitPresumed)
	}
	if r != nil {
		if r.alive() {
			w.fail(StatusIsTrue, "%v: %v is shown as terminated, and runs", p, r)
			return
		}
		isTrue := r.exit != nil && !r.interrupted && r.exit.Code == t.ExitCode
		if isTrue || r.removed && r.forgedExit {
			return
		}
		if !r.lost() {
			w.fail(StatusIsTrue, "%v: %v is shown with the exit code %d, and the evidence says otherwise", p, r, t.ExitCode)
			return
		}
	}
	presumedKilled := t.ExitCode == codeKilled && t.Reason == reasonUnknown
	// An init container's unseen success can be inferred, since a later container has run.
	inferredSuccess := t.ExitCode == 0 && m.role == initial &&
		slices.ContainsFunc(m.runs, func(r *run) bool { return r.exit != nil && r.exit.Code == 0 })
	if !presumedKilled && !inferredSuccess {
		w.fail(StatusIsTrue, "%v: %s is shown with the exit code %d, for which there is no evidence", p, m.name, t.ExitCode)
	}
}

// checkEnd checks the first terminal status.
func (w *world) checkEnd(k *worker, s *v1.PodStatus) {
	p := k.pod
	if r := p.find((*run).alive); r != nil {
		w.fail(TerminalMeansStopped, "%v is %s while %v runs", p, s.Phase, r)
	}
	if sb := first(p.sandboxes, func(s *sandbox) bool { return s.ready && !s.late }); sb != nil {
		w.fail(TerminalMeansStopped, "%v is %s while its sandbox %d is ready", p, s.Phase, sb.attempt)
	}
	if !k.released && (p.record == nil || !p.record.Ended) {
		w.fail(TerminalMeansStopped, "%v is %s before the ledger has its resources back", p, s.Phase)
	}
	if p.claim.held {
		w.fail(UndoneInOrder, "%v is %s before its claim is unprepared", p, s.Phase)
	}
	o := w.objectOf(p)
	inherited := p.foreignTerminal || !p.scenario.static && (o == nil || o.written.phase == s.Phase)
	if reason := w.reasonToEnd(p); reason != "" {
		w.note(endedBy + reason)
	} else if !p.dropped && !inherited {
		w.fail(EndsHaveCause, "%v is %s, and nothing calls for that", p, s.Phase)
	}
	mayHaveFailed := func(m *container) bool {
		r := m.lastRan()
		return m.role == regular && (r == nil || r.caughtByRestartAll() || m.mayHaveEnded(func(code int32) bool { return code != 0 }))
	}
	if s.Phase == v1.PodFailed && s.Reason == "" && !inherited && !slices.ContainsFunc(p.containers, mayHaveFailed) {
		w.fail(StatusIsTrue, "%v has Failed with no reason, and each of its containers exited 0", p)
	}
	for _, m := range p.containers {
		r, e := m.lastRan(), entryOf(s, m.name)
		switch {
		case s.Phase == v1.PodSucceeded && !inherited && m.role == regular && !m.mayHaveEnded(func(code int32) bool { return code == 0 }):
			w.fail(StatusIsTrue, "%v has Succeeded, and %s has not", p, m.name)
		case r == nil || r.removed && r.forgotten && !r.logged:
			// It never ran, or nothing is left to say that it did.
		case e == nil && (m.role != ephemeral || specOf(k.machine.Spec(), m.name) != nil), e != nil && e.State.Terminated == nil:
			w.fail(StatusIsTrue, "%v is %s, and does not show that %v ran", p, s.Phase, r)
		}
	}
}

// checkRequest checks a request as the publisher makes it.
func (w *world) checkRequest(p *pod, op statussync.Op) {
	switch w.period {
	case quiet:
		w.fail(GoesQuiet, "%v: %T after all had converged", p, op)
	case restarting:
		if _, writes := op.(statussync.WriteStatus); writes && p.awaitedGrant {
			break // Until the plugin has registered again, that is what the pod waits for.
		}
		w.fail(RestartInvisible, "%v: %T after a restart of the agent alone%s", p, op, opText(op))
	case faulty, settling, over:
		// Requests are expected.
	}
	switch op := op.(type) {
	case statussync.WriteStatus:
		if sameStatus(op.Status, &op.Base.Status) {
			w.fail(WritesDiffer, "%v: a write changes nothing", p)
		}
	case statussync.DeletePod:
		networked := slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.stopped && !s.removed && !s.late })
		if p.wanted || p.find((*run).alive) != nil || networked || p.mounted {
			w.fail(TeardownOrder, "%v is deleted from the API server while it is wanted, or has a process, a network or a volume", p)
		}
	case statussync.CreateMirror, statussync.DeleteMirror, statussync.Report:
		// Mirrors are checked once the pod has converged.
	}
}

func sameStatus(a, b *v1.PodStatus) bool {
	if a.Size() != b.Size() {
		return false
	}
	x, errX := a.Marshal()
	y, errY := b.Marshal()
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

// checkWrite checks a status as the API server stores it.
func (w *world) checkWrite(o *object, s *v1.PodStatus) {
	p, old := o.of, &o.Status
	for _, kind := range []v1.PodConditionType{gateType, foreignType} {
		if conditionOf(s, kind) != conditionOf(old, kind) {
			w.fail(ForeignFieldsStay, "%v: a write changes the condition %s", p, kind)
		}
	}
	switch {
	case terminal(old.Phase) && s.Phase != old.Phase:
		w.fail(HistoryGrows, "%v: the phase %s becomes %s in the API server", p, old.Phase, s.Phase)
	case old.StartTime != nil && !old.StartTime.Equal(s.StartTime):
		w.fail(HistoryGrows, "%v: the start time changes", p)
	case old.PodIP != "" && s.PodIP == "":
		w.fail(HistoryGrows, "%v: the pod's IP goes from its status", p)
	}
	// Without its record, an agent has what the API server holds of an API pod.
	blind := p.recordLost && (p.scenario.static || o.tampered)
	for e := range entries(s) {
		if r := p.runByID(e.ContainerID); r != nil && e.State.Running != nil && !blind {
			w.checkReadiness(o, r, e)
		}
	}
	foreignTerminal := terminal(old.Phase) && o.written.phase == ""
	w.checkHistory(p, &o.written, s, blind)
	if foreignTerminal {
		o.written.phase = ""
	}
}

func (w *world) checkReadiness(o *object, r *run, e *v1.ContainerStatus) {
	readiness := r.probing(backend.Readiness)
	if e.Ready && r.unreadyWritten && !o.tampered {
		w.fail(ReadyNeedsPass, "%v: %v is ready again, and has not passed its probe since it failed", o.of, r)
	}
	r.unreadyWritten = r.unreadyWritten || !e.Ready && readiness.tripped && readiness.failures >= r.container.threshold
	if o.written.last == nil {
		return
	}
	old := entryOf(o.written.last, e.Name)
	if old == nil || old.ContainerID != e.ContainerID || old.State.Running == nil || !r.alive() || o.tampered && r.adopted {
		return
	}
	if *old.Started && !*e.Started || old.Ready && !e.Ready && !readiness.tripped && w.reasonToStop(r) == "" && !o.of.dropped {
		w.fail(UnreadyNeedsFail, "%v: %v is no longer started or ready, and has failed no probe", o.of, r)
	}
}

// checkEcho is told of each write of the agent's own that wakes the pod's worker.
func (w *world) checkEcho(old, pod *v1.Pod) {
	if !terminal(pod.Status.Phase) && conditionOf(&pod.Status, v1.PodReady) == conditionOf(&old.Status, v1.PodReady) {
		w.fail(EchoesAreFiltered, "%s: the echo of a status write wakes its worker", pod.UID)
	}
}
