package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	// settleLimit leaves room for the longest back-off, grace period and deadline in a row.
	settleLimit = 10 * time.Minute
	settleStep  = 2 * time.Second
	// quietTime spans a relist and the longest wait between two tries.
	quietTime   = relistPeriod + 2*time.Second
	restartTime = probePeriod + time.Second
)

// endFaults lets the faults that have begun run out, and begins no other.
func (w *world) endFaults() {
	w.log("", "--- no more faults ---")
	w.period, w.armed = settling, nil
	w.settle(w.now+settleLimit, false)
}

// settle waits until all has converged twice in a row, so that the last write has ended.
func (w *world) settle(limit time.Duration, convergedBefore bool) {
	check, problem := w.divergence()
	switch {
	case problem == "" && convergedBefore:
		w.log("", "--- converged ---")
		w.period = quiet
		w.after(quietTime, w.endQuiet)
	case problem != "" && w.now > limit:
		w.fail(check, "%s, %v after the last fault", problem, settleLimit)
	default:
		w.after(settleStep, func() { w.settle(limit, problem == "") })
	}
}

func (w *world) endQuiet() {
	if check, problem := w.divergence(); problem != "" {
		w.fail(check, "%s, though all had converged", problem)
	}
	w.period = over
	if !w.schedule.node.finalRestart {
		return
	}
	w.log("agent", "--- is killed, with nothing else wrong ---")
	w.period = restarting
	for _, k := range w.agent.workers {
		k.pod.awaitedGrant = k.awaitsGrant && !k.machine.Ended
	}
	w.killAgent(time.Second)
	w.after(time.Second+slack, w.checkProbedAtOnce)
	w.after(restartTime, func() {
		if _, problem := w.divergence(); problem != "" {
			w.fail(RestartInvisible, "%s", problem)
		}
		w.note(promiseKept + string(RestartInvisible))
		w.period = over
	})
}

func (w *world) checkProbedAtOnce() {
	for _, p := range w.pods {
		if r := p.find(func(r *run) bool {
			return r.alive() && r.container.readiness && r.probing(backend.Readiness).askedAt < w.now-slack
		}); r != nil {
			w.fail(RestartInvisible, "%v: the readiness of %v is not probed at once", p, r)
		}
	}
}

// checkQuiet checks a call that is made after all has converged.
func (w *world) checkQuiet(c *call) {
	p := c.worker.pod
	probe, isProbe := c.Action.(lifecycle.Probe)
	if w.period < quiet || isProbe && probe.Kind != backend.Startup {
		return
	}
	if w.period == quiet {
		w.fail(GoesQuiet, "%v: %v after all had converged", p, c)
	}
	switch a := c.Action.(type) { //nolint:gochecksumtype // Any other call fails the check.
	case lifecycle.Inspect, lifecycle.Mount, lifecycle.Release, lifecycle.Save,
		lifecycle.FindVolumeImage, lifecycle.PullVolumeImage, lifecycle.MountImage, lifecycle.Checkpoint, lifecycle.PrepareClaims:
		// A new agent repeats these, and they change nothing that a pod sees.
	case lifecycle.FindImage, lifecycle.PullImage:
		if !p.awaitedGrant {
			w.fail(RestartInvisible, "%v: %v after a restart of the agent alone", p, c)
		}
	case lifecycle.SetCPUs:
		if a.CPUs != c.run.cpus.String() {
			w.fail(RestartInvisible, "%v: %v is moved to other CPUs after a restart of the agent alone", p, c.run)
		}
	case lifecycle.StopSandbox:
		// The runtime does not say whether a dead sandbox still has its network.
		if c.sandbox != nil && c.sandbox.ready {
			w.fail(RestartInvisible, "%v: its sandbox is stopped after a restart of the agent alone", p)
		}
	default:
		w.fail(RestartInvisible, "%v: %v after a restart of the agent alone", p, c)
	}
}

// divergence returns the first way in which the world is not as its sources want it.
func (w *world) divergence() (Check, string) {
	if w.agent == nil || w.now < w.excused {
		return GoesQuiet, "a fault lasts"
	}
	if w.now < w.agent.lateStatsAt {
		return GoesQuiet, "a late measurement is on its way"
	}
	if w.diskIsFull() {
		return VictimsHaveCause, "an exited container still fills the disk"
	}
	var used int64
	for _, p := range w.pods {
		if check, problem := w.podDivergence(p); problem != "" {
			return check, fmt.Sprintf("%v: %s", p, problem)
		}
		for r := range p.runs {
			if r.alive() && !p.unaccounted {
				used += r.milliCPU
			}
		}
	}
	if used > w.schedule.node.milliCPU {
		return FairAdmission, fmt.Sprintf("containers have %dm CPU", used)
	}
	return "", ""
}

func (w *world) podDivergence(p *pod) (Check, string) {
	k := w.agent.worker(p.uid)
	if w.now < p.quietAt {
		return GoesQuiet, "a late call or event is on its way"
	}
	if !p.wanted {
		if left := w.remains(p); left != "" {
			return DeletedToNothing, left
		}
		return UndoneInOrder, w.stillHeld(p)
	}
	o := w.objectOf(p)
	if o == nil || k == nil {
		return StatusConverges, "it has no mirror or no worker"
	}
	if s := k.shown.status; p.suspended && s != nil && s.Reason == "Terminated" {
		return RightContainers, "it has not started anew after the shutdown"
	}
	if k.awaitsGrant && !k.machine.Ended {
		if !w.mayWaitForGrant(k) {
			return PluginOnlyDelays, "it still waits for its devices or CPUs"
		}
		return GoesQuiet, k.unfinishedWork()
	}
	problem := cmp.Or(p.wrongContainers(&o.Status), k.wrongVolumes())
	if terminal(o.Status.Phase) {
		problem = p.notCleanedUp()
	}
	if problem != "" {
		return RightContainers, problem
	}
	if problem := o.wrongStatus(); problem != "" {
		return StatusConverges, problem + " in " + statusText(&o.Status)
	}
	if held := w.stillHeld(p); held != "" && terminal(o.Status.Phase) {
		return UndoneInOrder, held
	}
	if check, problem := w.wrongGrants(p, &o.Status); problem != "" {
		return check, problem
	}
	if k.showsBackOff() {
		// The API server's copy does not say so where another writer's exit has to stay.
		return GoesQuiet, "a container waits for its restart"
	}
	return GoesQuiet, k.unfinishedWork()
}

func (k *worker) showsBackOff() bool {
	return k.shown.status != nil && slices.ContainsFunc(k.pod.containers, func(m *container) bool {
		e := entryOf(k.shown.status, m.name)
		return e != nil && e.State.Waiting != nil && e.State.Waiting.Reason == "CrashLoopBackOff"
	})
}

// unfinishedWork names a timer or a call that is not a probe's, or is "".
func (k *worker) unfinishedWork() string {
	w := k.agent.world
	if wake, ok := k.machine.Wake(); ok && w.when(wake) > w.now+probePeriod {
		return "a timer is pending"
	}
	for _, c := range k.calls {
		if _, probe := c.Action.(lifecycle.Probe); !probe {
			return c.String() + " is in flight"
		}
	}
	return ""
}

// remains names something that is left of a deleted pod, or is "".
func (w *world) remains(p *pod) string {
	switch {
	case p.inRuntime():
		return "the runtime still holds" + foundText(p.list())
	case w.objectOf(p) != nil:
		return "the API server still has it"
	case p.record != nil:
		return "its record is left"
	case w.agent.worker(p.uid) != nil:
		return "its worker is left"
	}
	return ""
}

func (p *pod) notCleanedUp() string {
	switch {
	case p.find(func(r *run) bool { return !r.removed && r.exit == nil }) != nil:
		return "it has finished, and the runtime holds" + foundText(p.list())
	case slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.stopped }):
		return "it has finished, and a sandbox was not stopped"
	case p.mounted:
		return "it has finished, and its volumes were not released"
	}
	return ""
}

// wrongContainers says what is wrong with a pod that has not finished, or is "".
func (p *pod) wrongContainers(s *v1.PodStatus) string {
	live := keepIf(p.sandboxes, func(s *sandbox) bool { return !s.stopped })
	switch {
	case p.scenario.deadline != 0:
		return "it outlives its deadline"
	case len(live) != 1 || !live[0].ready || !p.mounted:
		return "it does not have its volumes and one ready sandbox:" + foundText(p.list())
	case p.find(func(r *run) bool { return r.alive() && r.container.role == regular }) == nil:
		return "none of its containers runs, and it has not finished"
	}
	for trigger := range p.runs {
		if !trigger.exitKnown || trigger.replaceable != "" || p.recordLost || !p.leadsTo(trigger.container, restartAll)(trigger.exit.Code) {
			continue
		}
		if r := p.find(func(r *run) bool { return r.alive() && r.container.role != ephemeral && r.started < trigger.exited }); r != nil {
			return fmt.Sprintf("%v has outlived the exit of %v, which restarts all containers", r, trigger)
		}
	}
	for _, m := range p.containers {
		if problem := p.wrongRuns(m, live[0], conditionOf(s, v1.PodResizePending) != ""); problem != "" {
			return m.name + " " + problem
		}
	}
	return ""
}

func (p *pod) wrongRuns(m *container, home *sandbox, resizePending bool) string {
	r, spec := m.lastRan(), specOf(p.spec, m.name)
	existing := keepIf(m.runs, func(r *run) bool { return !r.removed })
	switch {
	case len(existing) > 2 || slices.ContainsFunc(existing, func(r *run) bool { return !r.ran() }):
		return "has runs that nobody needs"
	case r == nil || !r.alive():
		if !p.mayBeFinished(m) {
			return "does not run"
		}
	case m.role == initial || r.sandbox != home || r.signalled || r.stopAsked != 0 && !r.forgotten:
		return "runs, and should not"
	case m.lifetime != 0 && p.scenario.afterExit(m.containerScenario, m.code) == noRestart:
		return "is about to exit"
	case m.startup && !r.probing(backend.Startup).passed:
		return "has not passed its startup probe"
	case r.sick && m.liveness:
		return "fails its liveness probe"
	case r.hog:
		return "takes the node's memory"
	case r.image != spec.Image:
		return "has the wrong image"
	case r.milliCPU != milliCPUOf(&spec.Resources) && !resizePending && !r.forgotten:
		return fmt.Sprintf("has %dm CPU", r.milliCPU)
	}
	return ""
}

// wrongStatus returns the first way in which a status differs from the truth.
func (o *object) wrongStatus() string {
	p, s := o.of, &o.Status
	ready := !terminal(s.Phase) && (!p.scenario.gate || conditionOf(s, gateType) == v1.ConditionTrue)
	for _, m := range p.containers {
		r, e := m.lastRan(), entryOf(s, m.name)
		serves := r != nil && r.alive() && (!m.readiness || !r.unready)
		ready = ready && (serves || m.role == initial || m.role == ephemeral)
		switch {
		case e == nil && (r == nil || r.removed && r.forgotten) && terminal(s.Phase):
			// A finished pod may omit a container that is not known to have run.
		case e == nil:
			return m.name + " is missing"
		case e.State.Terminated != nil && (e.State.Terminated.Reason == forgedReason || p.recordLost) && r != nil && r.alive():
			// The API server's validation may not allow the entry to change.
			if o.invalid(&v1.PodStatus{QOSClass: s.QOSClass, ContainerStatuses: []v1.ContainerStatus{{Name: m.name}}}) == "" {
				return "a false exit of " + m.name + " could be undone"
			}
		case r != nil && r.alive():
			if e.State.Running == nil || e.ContainerID != r.id || e.RestartCount != int32(r.attempt) || !*e.Started || e.Ready != serves && m.role != ephemeral {
				return r.String() + " is not shown as it runs"
			}
		case e.State.Running != nil:
			return m.name + " is shown as running"
		case r != nil && !r.lost() && r == m.runs[len(m.runs)-1] && (e.State.Terminated == nil || e.State.Terminated.ExitCode != r.exit.Code):
			return "the exit of " + r.String() + " is not shown"
		}
	}
	live := first(p.sandboxes, func(s *sandbox) bool { return s.ready })
	switch {
	case ready != (conditionOf(s, v1.PodReady) == v1.ConditionTrue):
		return "Ready is wrong"
	case !p.scenario.static && s.ObservedGeneration != o.Generation:
		return "observedGeneration lags"
	case conditionOf(s, v1.PodResizeInProgress) != "":
		return "a resize is in progress"
	case terminal(s.Phase):
		return ""
	case s.Phase != v1.PodRunning && !slices.ContainsFunc(p.containers, func(m *container) bool { return m.role == regular && m.lastRan() == nil }):
		return "the phase is wrong"
	case s.PodIP != live.ip:
		return "the pod's IP is wrong"
	}
	return ""
}
