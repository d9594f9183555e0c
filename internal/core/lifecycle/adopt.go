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
// look, and starts nothing until a [Spec] has confirmed it.
func Restore(config Config, now Time, r *Record) *Pod {
	p := New(config, r.Identity)
	p.Progress, p.spec, p.restored = r.Progress, r.Pod, true
	p.node.IPs, p.transitions = podspec.OnePerFamily(r.HostIPs), r.Transitions
	p.setIPs(r.IPs)
	p.saves.onDisk = r
	p.syncContainers()
	for _, h := range r.Containers {
		c := p.ensureContainer(h.Name)
		c.Delays = h.Delays
		for _, stored := range h.Runs {
			c.put(&run{Run: stored, adopted: true}).probers.readiness.inherited = stored.Ready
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
		if r.stopping() {
			r.Stop.Began, r.Stop.Deadline, r.Stop.Signalled = now.Mono, now.Mono, 0
		}
	}
}

// adopt ends the first look. The record, the runtime, the logs and the API server
// each know some of what an earlier agent did.
func (p *Pod) adopt(found backend.Pod) {
	// An empty sandbox with an attempt that was used up has landed late. The init
	// containers that ran under that number did not run in it.
	if s := p.sandboxes.current(); s != nil && s.attempt+1 < p.SandboxAttempts &&
		!slices.ContainsFunc(found.Containers, func(c backend.Container) bool { return c.Sandbox == s.attempt }) {
		p.setSandboxStage(s, sandboxDead)
	}
	p.inspections.firstAt, p.inspections.adoptedSandbox = p.now.Mono, p.sandboxes.current() != nil
	for c, r := range p.runs {
		// Only an intact record can say that no start was issued, and only where it
		// had to be marked first.
		if r.Stage == StageCreated && (!p.restored || !p.runsOnce(c)) && !slices.ContainsFunc(c.runs, (*run).running) {
			r.Stage = StageStarting
		}
		// With no witness at all, the hook of a running container is taken as done.
		if r.running() && !p.restored && !p.fromAPI() {
			r.PostStartDone = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.Traces)) {
		c, r := p.findRun(RunID{Name: name, Attempt: found.Traces[name]})
		switch {
		case c == nil || c.role == roleNotInSpec:
		case r == nil && c.nextAttempt() <= found.Traces[name]:
			p.addLostRun(c, found.Traces[name])
		case r != nil && r.removed && r.Outcome.Basis == NeverRan && !p.runsOnce(c):
			// It has a log, so it was started after the record was written.
			r.Stage, r.Outcome, r.RunningSince, r.missingSince = StageRunning, Outcome{}, p.now.Mono, p.now.Mono
		}
	}
	if p.specConfirmed {
		p.adoptAPIStatus()
	}
	for _, c := range p.containers[:max(p.furthestStarted(p.newestSandbox()), 0)] {
		if c.role == roleInit && len(c.runs) == 0 {
			p.addLostRun(c, 0)
		}
	}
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

// addLostRun adds a run of which only a trace is left. It returns nil if that would
// outrank a run that the runtime still has, which is the better evidence.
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

// recoverGrace gives an orphan the grace period that its containers remember.
func (p *Pod) recoverGrace(found []backend.Container) {
	var grace time.Duration
	for _, c := range found {
		grace = max(grace, c.Grace)
	}
	spec := *p.spec
	spec.Spec.TerminationGracePeriodSeconds = new(int64(grace / time.Second))
	p.spec = &spec
}

// adoptAPIStatus takes in, once, what an earlier agent published.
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
	switch {
	case last == nil:
	case state.Waiting != nil:
		p.adoptExit(c, attempt, entry, last)
	case attempt > 0:
		p.adoptExit(c, attempt-1, entry, last)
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
	if r.Stage < StageRunning && (r.removed || r.unknownSince != 0) {
		r.Stage, r.RunningSince = StageRunning, p.now.Mono
	}
	if r.StartedAt.IsZero() {
		r.StartedAt = state.Running.StartedAt.Time
	}
	r.PostStartDone = true
	r.Resources = cmp.Or(r.Resources, entry.Resources)
	r.Started = r.Started || entry.Started != nil && *entry.Started
	if readiness := &r.probers.readiness; !readiness.decided {
		r.Ready = r.Started && entry.Ready
		readiness.inherited = r.Ready
	}
}

// adoptExit takes an exit from the API server only for a run that the runtime no
// longer has and that nobody here saw end. Others write there too.
func (p *Pod) adoptExit(c *container, attempt uint32, entry *v1.ContainerStatus, exit *v1.ContainerStateTerminated) {
	r := p.ensureRunOfStatus(c, attempt, exit.ContainerID, entry)
	if r == nil || !r.removed || r.Outcome.Basis == Observed {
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
	if r == nil || r.ID != "" && r.ID != id {
		return nil
	}
	if r.ID == "" {
		r.ID, r.Image, r.ImageID, r.User, r.Resources = id, entry.Image, entry.ImageID, entry.User, entry.Resources
	}
	return r
}
