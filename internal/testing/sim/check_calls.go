package sim

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// minGrace is the time that a container gets after its signal, whatever the deadline.
const minGrace = 2 * time.Second

// checkCall checks a call as it is issued.
func (w *world) checkCall(c *call) {
	p, r := c.worker.pod, c.run
	w.checkQuiet(c)
	w.checkVolumeCall(c)
	w.checkGrantCall(c)
	if c.worker.deleted && builds(c.Action) {
		w.fail(DeletionPreempts, "%v: %v is issued after the pod's deletion", p, c)
	}
	switch a := c.Action.(type) { //nolint:gochecksumtype // Other actions have no rule of their own.
	case lifecycle.Start:
		if r != nil && !r.startAsked {
			r.startAsked, r.late, r.sandbox.late = true, r.sandbox.removed, false
			w.checkStartOrder(r)
		}
	case lifecycle.Stop:
		if r != nil && r.alive() {
			w.checkStop(r, w.when(a.Deadline))
		}
		if r != nil {
			r.stopAsked = cmp.Or(r.stopAsked, w.now)
		}
	case lifecycle.Hook:
		if r != nil && a.Kind == backend.PreStop {
			r.preStopped = true
			w.checkCause(r)
		}
	case lifecycle.Probe:
		if r != nil {
			pr := r.probing(a.Kind)
			if pr.inFlight {
				w.fail(OneProbe, "%v: a second %v is in flight", p, c)
			}
			pr.inFlight, pr.askedAt = true, w.now
		}
	case lifecycle.Remove:
		w.checkRemoval(c, func(other *run) bool { return other == r })
	case lifecycle.RemoveSandbox:
		w.checkRemoval(c, func(r *run) bool { return r.sandbox == c.sandbox })
	case lifecycle.StopSandbox:
		w.checkNoneCutOff(c, func(r *run) bool { return r.sandbox == c.sandbox })
	case lifecycle.Release:
		if r := p.find((*run).alive); r != nil {
			w.fail(TeardownOrder, "%v: its volumes are released while %v runs", p, r)
		}
	case lifecycle.RemovePod, lifecycle.Erase:
		if left := p.leftovers(); left != "" || !p.dropped {
			w.fail(TeardownOrder, "%v: %v is issued while it is wanted, or has %s", p, c, cmp.Or(left, "nothing left"))
		}
	}
}

// builds reports whether an action is on the way to a running container.
func builds(action lifecycle.Action) bool {
	switch a := action.(type) { //nolint:gochecksumtype // The rest start nothing.
	case lifecycle.Mount, lifecycle.FindVolumeImage, lifecycle.PullVolumeImage, lifecycle.MountImage,
		lifecycle.Allocate, lifecycle.Checkpoint, lifecycle.PreStart, lifecycle.PrepareClaims,
		lifecycle.RunSandbox, lifecycle.FindImage, lifecycle.PullImage, lifecycle.Create, lifecycle.Start:
		return true
	case lifecycle.Hook:
		return a.Kind == backend.PostStart
	}
	return false
}

// checkPreemption runs after each step. The runtime's own calls may take a moment to end.
func (w *world) checkPreemption(k *worker) {
	for _, c := range k.calls {
		if k.deleted && builds(c.Action) && !c.mayLandLate() && !c.cancelled {
			w.fail(DeletionPreempts, "%v: %v goes on after the pod's deletion", k.pod, c)
		}
	}
}

// checkNoMissedWork gives a pod a tick that it has not asked for. If that makes it do
// anything, the work was only waiting for some unrelated input.
func (w *world) checkNoMissedWork(k *worker) {
	if k.tickAt != 0 && k.tickAt <= w.now || k.machine.State() == lifecycle.StateInspecting {
		return
	}
	before := k.machine.Status()
	for _, effect := range k.machine.Step(w.time(), lifecycle.Tick{}) {
		if issued, ok := effect.(lifecycle.Call); ok {
			w.fail(NoMissedWork, "%v: %v was due, with no timer set", k.pod, &call{Call: issued, worker: k})
		}
		w.fail(NoMissedWork, "%v: %#v was due, with no timer set", k.pod, effect)
	}
	if after := k.machine.Status(); after != before && (before == nil || statusText(before) != statusText(after)) {
		w.fail(NoMissedWork, "%v: the status %s was due, with no timer set", k.pod, statusText(after))
	}
}

// leftovers names something of a pod in the runtime that the agent can know of, or is "".
func (p *pod) leftovers() string {
	if s := first(p.sandboxes, func(s *sandbox) bool { return !s.removed && !s.late }); s != nil {
		return "the sandbox " + s.id
	}
	if r := p.find(func(r *run) bool { return !r.removed && !r.late }); r != nil {
		return r.String()
	}
	return ""
}

// checkProcess checks a container's process as it starts.
func (w *world) checkProcess(r *run) {
	p, m := r.pod, r.container
	if twin := first(m.runs, (*run).alive); twin != nil {
		w.fail(OneInstance, "%v: %v starts while %v runs", p, r, twin)
	}
	if o := w.objectOf(p); p.shown.phase != "" || o != nil && o.written.phase != "" && !p.scenario.static {
		w.fail(TerminalMeansStopped, "%v: %v starts after a terminal phase", p, r)
	}
	w.checkOwnership(r)
	used := p.leastCPU()
	for _, other := range w.pods {
		if other == p || other.find((*run).alive) == nil {
			continue
		}
		used += other.leastCPU()
		switch {
		case p.scenario.static && p.scenario.name == other.scenario.name:
			w.fail(OneName, "%v: %v starts while %v runs under the same name", p, r, other)
		case slices.ContainsFunc(w.pods, func(p *pod) bool { return p.unaccounted }):
			// The agent has lost track of an admission, so it may overcommit the node.
		case p.scenario.hostPort && other.scenario.hostPort:
			w.fail(FairAdmission, "%v: %v starts while %v has the host port", p, r, other)
		case used > w.schedule.node.milliCPU:
			w.fail(FairAdmission, "%v: %v starts, and takes the node to %dm CPU", p, r, used)
		}
	}
	if last := m.lastRan(); last != nil && !last.alive() {
		w.checkRerun(r, last)
	}
}

func (p *pod) leastCPU() (sum int64) {
	for _, m := range p.containers {
		sum += m.leastCPU
	}
	return sum
}

func (p *pod) mostCPU() (sum int64) {
	for _, m := range p.containers {
		sum += m.mostCPU
	}
	return sum
}

// mayFollow reports whether a run may start after the last one of its container.
func (r *run) mayFollow(last *run) bool {
	p, m := r.pod, r.container
	policy := cmp.Or(m.policy, p.scenario.policy)
	restarts := func(code int32) bool { return p.scenario.afterExit(m.containerScenario, code) != noRestart }
	asked := last.mayHaveEnded(restarts) || last.replaceable != "" || last.caughtByRestartAll()
	countsAsFailed := (last.failure != "" || last.outlivedSandbox) && policy == v1.RestartPolicyOnFailure
	cutShort := last.stoppedAsUnknown() && policy != v1.RestartPolicyNever
	initInNewSandbox := m.role == initial && last.sandbox != r.sandbox
	leftNoTrace := p.scenario.static && last.forgotten && last.removed && !last.logged
	return asked || countsAsFailed || cutShort || initInNewSandbox || leftNoTrace
}

func (w *world) checkRerun(r, last *run) {
	p := r.pod
	if !r.mayFollow(last) {
		w.fail(RunsOnce, "%v: %v starts, though %v exited %d and may not restart", p, r, last, last.exit.Code)
	}
	// The time of an exit is backdated by a second at most, and the clock may say anything.
	if delay, ok := w.backOff(last); ok && w.now < last.exited+delay-time.Second {
		w.fail(BackOffHolds, "%v: %v starts %v after the last exit, with a back-off of %v", p, r, w.now-last.exited, delay)
	} else if ok && delay > 0 {
		w.note(backedOff)
	}
}

// backOff returns the wait that is due after a run, if the model can tell.
func (w *world) backOff(r *run) (delay time.Duration, ok bool) {
	if r.pod.irregular || r.container.role == initial || r.pod.scenario.mayRestartAll() {
		return 0, false
	}
	for _, earlier := range r.container.runs {
		if earlier.ran() && earlier.serial < r.serial {
			delay = min(max(2*delay, 10*time.Second), w.schedule.node.maxBackOff)
		}
	}
	return delay, true
}

// checkStartOrder checks a container's first start in a sandbox.
func (w *world) checkStartOrder(r *run) {
	p := r.pod
	inSandbox := func(other *run) bool {
		return other != r && other.sandbox == r.sandbox && (other.ran() || other.lost())
	}
	if !p.mounted {
		w.fail(StartOrder, "%v: %v is started without its volumes", p, r)
	}
	if r.container.role == ephemeral || r.sandbox.removed || slices.ContainsFunc(r.container.runs, inSandbox) {
		return
	}
	// A record knows a sandbox only by its number, which a call that lands late can use again.
	if slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return s != r.sandbox && s.attempt == r.sandbox.attempt }) {
		return
	}
	for _, m := range p.containers[:slices.Index(p.containers, r.container)] {
		passed := slices.ContainsFunc(m.runs, func(before *run) bool {
			switch {
			case before.sandbox != r.sandbox || !before.ran():
				return false
			case m.role == initial:
				return before.exit != nil && before.exit.Code == 0
			case m.role == sidecar:
				return w.postStartDone(before) && (!m.startup || before.probing(backend.Startup).passed)
			}
			return w.postStartDone(before) || !before.alive() || w.reasonToStop(before) != ""
		})
		// As with the kubelet, a regular container that is failing delays no other.
		failing := m.role == regular && (m.excused != 0 || w.excused != 0 || p.recordLost || len(m.runs) > 1 || m.mayHaveEnded(func(int32) bool { return true }))
		if !passed && !failing {
			w.fail(StartOrder, "%v: %v is started before %s has had its turn", p, r, m.name)
		}
	}
}

// postStartDone reports whether a run's postStart hook has been run, if it has one.
func (w *world) postStartDone(r *run) bool {
	switch r.container.postStart {
	case sleepHook:
		// Only the wall clock tells the age of a run whose start was not recorded.
		return w.now >= r.started+hookSleep || r.adopted && w.clockStepped || r.forgotten && r.pod.scenario.static
	case execHook, hungHook:
		return r.postStarted || r.forgotten && r.pod.scenario.static
	}
	return true
}

// checkCause reports whether a run is stopped only because its pod was deleted.
func (w *world) checkCause(r *run) (onlyDeleted bool) {
	reason := w.reasonToStop(r)
	switch {
	case reason != "":
		w.note(stoppedFor + reason)
	case !r.pod.dropped && r.alive():
		w.fail(StopsHaveCause, "%v: %v is stopped, and nothing calls for that", r.pod, r)
	}
	return reason == ""
}

func (w *world) checkStop(r *run, deadline time.Duration) {
	p := r.pod
	onlyDeleted := w.checkCause(r)
	if p.killBy != 0 && deadline > max(p.killBy, w.now+minGrace) {
		w.fail(DeadlineHolds, "%v: %v gets until %v, and the pod's deadline is %v", p, r, deadline, p.killBy)
	}
	if deadline < cmp.Or(r.stopAsked, w.now)+minGrace && !r.caughtByRestartAll() {
		w.fail(GraceIsGiven, "%v: %v gets less than %v after its signal", p, r, minGrace)
	}
	if !onlyDeleted {
		return
	}
	if deadline < p.graceEnds {
		w.fail(GraceIsGiven, "%v: %v gets until %v, and its grace period ends at %v", p, r, deadline, p.graceEnds)
	}
	if w.now >= p.graceEnds || r.stopAsked != 0 {
		return
	}
	if m := r.container; (m.preStop == execHook || m.preStop == hungHook) && !r.preStopped && m.excused == 0 && w.excused == 0 {
		w.fail(StopOrder, "%v: %v is signalled without its preStop hook", p, r)
	}
	// An orphan has no spec to say what its sidecars are.
	if w.agent.worker(p.uid).machine.Spec() == nil {
		return
	}
	for _, later := range p.containers[slices.Index(p.containers, r.container)+1:] {
		if user := first(later.runs, (*run).alive); r.container.role == sidecar && later.role != ephemeral && user != nil {
			w.fail(StopOrder, "%v: the sidecar %v is signalled while %v runs", p, r, user)
		}
	}
}

// checkNoneCutOff fails a call that kills a container which was never asked to stop.
func (w *world) checkNoneCutOff(c *call, affected func(*run) bool) {
	if r := c.worker.pod.find(func(r *run) bool { return affected(r) && r.alive() && r.stopAsked == 0 }); r != nil {
		w.fail(GraceIsGiven, "%v: %v kills %v, which was never asked to stop", r.pod, c, r)
	}
}

// checkRemoval also requires that each container's last exit is kept, since nothing else
// would stop a returning kubelet from running it again.
func (w *world) checkRemoval(c *call, affected func(*run) bool) {
	w.checkNoneCutOff(c, affected)
	p := c.worker.pod
	if w.diskWasFilled() {
		return
	}
	// An evicted pod's containers may be what fills the disk.
	if o := w.objectOf(p); p.evicted != "" && terminal(c.worker.machine.Ending.Phase) || p.dropped && (p.scenario.static || o == nil || terminal(o.Status.Phase)) {
		return
	}
	for _, m := range p.containers {
		if r := m.lastRan(); r != nil && affected(r) && r.exitKnown && !r.removed && m.runs[len(m.runs)-1] == r {
			w.fail(TeardownOrder, "%v: %v takes the last run of %s, before the API server has the pod as finished", p, c, m.name)
		}
	}
}

// checkOrder checks what the ledger tells a pod.
func (w *world) checkOrder(k *worker, in lifecycle.Input) {
	p := k.pod
	switch in := in.(type) { //nolint:gochecksumtype // Other inputs are not decisions of the ledger.
	case lifecycle.AdmissionPending:
		if in.Reason == "" && k.agent.listed {
			w.note(waitedForOthers)
		}
	case lifecycle.Evict:
		w.checkEviction(k, in)
	case lifecycle.Rejected:
		p.rejected = true
		if r := p.find((*run).ran); r != nil && (!p.recordLost || !r.removed) {
			w.fail(AdmissionStands, "%v is rejected, though %v has run", p, r)
		}
		if in.Reason == "Evicted" && w.diskFilled {
			return
		}
		if in.Reason == placement.ReasonShortage {
			w.checkShortage(k, in)
			return
		}
		used, portTaken := p.mostCPU(), false
		for _, other := range k.agent.workers {
			if other != k && !other.deleted && !other.released && !other.machine.Ended {
				used, portTaken = used+other.pod.mostCPU(), portTaken || other.pod.scenario.hostPort
			}
		}
		if used <= w.schedule.node.milliCPU && !k.agent.shuttingDown && (!portTaken || !p.scenario.hostPort) {
			w.fail(FairAdmission, "%v is rejected, though it fits beside the pods that stay: %s", p, in.Message)
		}
	}
}
