package lifecycle

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// Restore returns the pod that a record describes. It acts only after its first
// inspection, and starts nothing until a [Spec] has confirmed it.
func Restore(config Config, now Time, r *Record) *Pod {
	p := New(config, r.Identity)
	p.Progress, p.spec, p.restored = r.Progress, r.Pod, true
	p.node.IPs, p.transitions = podspec.OnePerFamily(r.HostIPs), r.Transitions
	p.setIPs(r.IPs)
	p.saves.onDisk = r
	p.syncContainers()
	for _, saved := range r.Containers {
		c := p.ensureContainer(saved.Name)
		c.Delays = saved.Delays
		for _, stored := range saved.Runs {
			restored := c.put(&run{Run: stored, adopted: true, endedInRecord: stored.Stage == StageEnded})
			restored.probers.readiness.inherited = stored.Ready
		}
	}
	if r.Boot != config.Boot {
		p.resetInstants(now)
	}
	return p
}

// resetInstants replaces the instants of an earlier boot. Only the pod's age carries
// over, by the wall clock.
func (p *Pod) resetInstants(now Time) {
	p.AdmittedAt = now.Mono.Add(-now.age(p.StartTime))
	if p.ending() {
		p.Ending.Deadline = now.Mono
	}
	for _, c := range p.containers {
		c.CrashBackOff, c.PullBackOff = BackOff{}, BackOff{}
	}
	for _, r := range p.runs {
		r.RunningSince = now.Mono.Add(-now.age(r.StartedAt))
		if r.stopRequested() {
			r.Stop.Began, r.Stop.Deadline, r.Stop.Signalled = now.Mono, now.Mono, 0
		}
	}
}

// finishFirstInspection takes the pod out of StateInspecting. First it adopts whatever an earlier
// agent left, from the record, the runtime, the containers' logs and the API server's status. Any
// of those may be missing or behind, and for a new pod they are all empty.
func (p *Pod) finishFirstInspection(found backend.Pod) {
	p.discardLateSandbox(found.Containers)
	p.inspections.firstAt = p.now.Mono
	p.inspections.adoptedSandbox = p.sandboxes.current() != nil
	for c, r := range p.runs {
		p.adoptRun(c, r)
	}
	for _, name := range slices.Sorted(maps.Keys(found.Traces)) {
		p.adoptTrace(RunID{Name: name, Attempt: found.Traces[name]})
	}
	if p.specConfirmed {
		p.adoptAPIStatus()
	}
	p.addLostInitRuns()
	if p.orphan() && p.spec.Spec.TerminationGracePeriodSeconds == nil {
		p.recoverGrace(found.Containers)
	}

	switch {
	case p.Ended:
		p.become(StateEnded)
	case p.ending():
		p.become(StateStopping)
	default:
		p.become(StateActive)
	}
}

// discardLateSandbox marks the ready sandbox as dead if it is empty and a later attempt has been
// made. A call that timed out made it late, so the init containers that ran under its attempt
// number did not run in it.
func (p *Pod) discardLateSandbox(found []backend.Container) {
	s := p.sandboxes.current()
	if s == nil || s.attempt+1 >= p.SandboxAttempts {
		return
	}
	if !slices.ContainsFunc(found, func(c backend.Container) bool { return c.Sandbox == s.attempt }) {
		p.setSandboxStage(s, sandboxDead)
	}
}

// adoptRun makes the safe assumptions about a run that an earlier agent created.
func (p *Pod) adoptRun(c *container, r *run) {
	// That agent may have issued a start that has yet to take effect. Only a record can rule
	// that out, and only for a container whose start is saved before it is issued.
	startRuledOut := p.restored && p.mustNotRunTwice(c)
	if r.Stage == StageCreated && !startRuledOut && !slices.ContainsFunc(c.runs, (*run).running) {
		r.Stage = StageStarting
	}
	if r.running() && !p.hasHistory() {
		r.PostStartDone = true // Nothing says whether the hook ran, and it must not run twice.
	}
	p.watchForOOMKill(c, r)
}

// hasHistory reports whether a record or the API server's status can say what an earlier agent
// knew of hooks and probes.
func (p *Pod) hasHistory() bool { return p.restored || p.fromAPI() }

// adoptTrace accounts for a run that has left a trace on the node, such as its log file.
func (p *Pod) adoptTrace(id RunID) {
	c, r := p.findRun(id)
	if c == nil || c.role == roleNotInSpec {
		return
	}
	if r == nil {
		if id.Attempt >= c.nextRunID().Attempt {
			p.addLostRun(c, id.Attempt)
		}
		return
	}
	if r.endedInRecord {
		return // The record has the last word: an interrupted start leaves a log too.
	}
	if r.removed && r.Outcome.Basis == NeverRan && !p.mustNotRunTwice(c) {
		// It has a log, so it was started after the record was written.
		r.Stage, r.Outcome = StageRunning, Outcome{}
		r.RunningSince, r.missingSince = p.now.Mono, p.now.Mono
	}
}

// addLostInitRuns adds a run for each init container that has none, but must have run because
// a later container has.
func (p *Pod) addLostInitRuns() {
	furthest := p.furthestStarted(p.newestSandboxAttempt())
	for i, c := range p.containers {
		if i < furthest && c.role == roleInit && len(c.runs) == 0 {
			p.addLostRun(c, 0)
		}
	}
}

// addLostRun adds a run that took place, and that the runtime no longer has. It adds none, and
// returns nil, if the runtime has an earlier run that has not ended: the runtime is trusted more.
func (p *Pod) addLostRun(c *container, attempt uint32) *run {
	if slices.ContainsFunc(c.runs, func(r *run) bool { return r.present() && r.Attempt < attempt }) {
		return nil
	}
	// Its sandbox is not known. Calling it the first is right if there has been no
	// other, and otherwise makes init containers run again, which is the safe side.
	p.SandboxAttempts = max(p.SandboxAttempts, 1)
	r := c.put(&run{Run: Run{Attempt: attempt, Stage: StageRunning, RunningSince: p.now.Mono}, adopted: true})
	p.markRemoved(r)
	return r
}

// recoverGrace gives an orphan the grace period that was stored with its containers.
func (p *Pod) recoverGrace(found []backend.Container) {
	var grace time.Duration
	for _, c := range found {
		grace = max(grace, c.Grace)
	}
	spec := *p.spec
	spec.Spec.TerminationGracePeriodSeconds = new(int64(grace / time.Second))
	p.spec = &spec
}

// adoptAPIStatus merges the status that an earlier agent published. It is called once.
func (p *Pod) adoptAPIStatus() {
	if !p.fromAPI() {
		return
	}
	status := &p.spec.Status
	if len(p.ips) == 0 && !p.spec.Spec.HostNetwork {
		var published []string
		for _, ip := range status.PodIPs {
			published = append(published, ip.IP)
		}
		p.setIPs(published)
	}
	for _, entries := range [][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range entries {
			if c := p.container(entries[i].Name); c != nil {
				p.adoptContainerStatus(c, &entries[i])
			}
		}
	}
}

func (p *Pod) adoptContainerStatus(c *container, entry *v1.ContainerStatus) {
	attempt := uint32(max(entry.RestartCount, 0))
	state, last := entry.State, entry.LastTerminationState.Terminated
	if last != nil {
		// While a container waits, its restart count is still that of the run that ended.
		if state.Waiting != nil {
			p.adoptExit(c, attempt, entry, last)
		} else if attempt > 0 {
			p.adoptExit(c, attempt-1, entry, last)
		}
	}
	if state.Terminated != nil {
		p.adoptExit(c, attempt, entry, state.Terminated)
	}
	if state.Running == nil {
		return
	}
	r := p.ensureRunOfStatus(c, attempt, entry.ContainerID, entry)
	if r == nil || r.ended() {
		return
	}
	runtimeCannotSay := r.removed || r.stateUnknown()
	if r.Stage < StageRunning && runtimeCannotSay {
		r.Stage, r.RunningSince = StageRunning, p.now.Mono
	}
	if r.StartedAt.IsZero() {
		r.StartedAt = state.Running.StartedAt.Time
	}
	r.PostStartDone = true
	r.Resources = cmp.Or(r.Resources, entry.Resources)
	if entry.Started != nil && *entry.Started {
		r.StartupPassed = true
	}
	if readiness := &r.probers.readiness; !readiness.decided {
		r.Ready = r.StartupPassed && entry.Ready
		readiness.inherited = r.Ready
	}
}

// adoptExit takes an exit from the API server only for a run whose exit was not observed, and
// of which the runtime has lost the container or the code. Controllers write to a pod's status too.
func (p *Pod) adoptExit(c *container, attempt uint32, entry *v1.ContainerStatus, exit *v1.ContainerStateTerminated) {
	r := p.ensureRunOfStatus(c, attempt, exit.ContainerID, entry)
	if r == nil || r.Outcome.Basis == Observed {
		return
	}
	// A record would have any true code that was published. A kubelet shows a lost one in other words.
	onlyStatusHasCode := r.Outcome.Reason == backend.ReasonLost && (!p.restored || isLost(exit.Reason))
	// The runtime's word for a run that a reboot ended stands, even once its disk space is reclaimed.
	vanished := r.removed && r.Outcome.Reason != backend.ReasonUnknown
	if !vanished && !onlyStatusHasCode {
		return
	}
	r.StartedAt = exit.StartedAt.Time
	p.endRun(r, Outcome{
		Basis: Observed, Code: exit.ExitCode, Reason: exit.Reason, Message: exit.Message, FinishedAt: exit.FinishedAt.Time,
	})
}

// ensureRunOfStatus returns the run that an entry of the API server is about, or nil if
// the entry names none or contradicts what is known.
func (p *Pod) ensureRunOfStatus(c *container, attempt uint32, id string, entry *v1.ContainerStatus) *run {
	if id == "" || slices.ContainsFunc(c.runs, func(r *run) bool { return r.ID == id && r.Attempt != attempt }) {
		return nil
	}
	r := c.run(attempt)
	if r == nil {
		r = p.addLostRun(c, attempt)
	}
	if r == nil {
		return nil
	}
	if r.ID == "" {
		r.ID, r.Image, r.ImageID = id, entry.Image, entry.ImageID
		r.User, r.Resources = entry.User, entry.Resources
	}
	if r.ID != id {
		return nil
	}
	return r
}
