package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const (
	// lateExitTimeout is how long to wait for the exit code of a run that has gone from the
	// runtime. The event that has it may still be on the way.
	lateExitTimeout = 250 * time.Millisecond
	// maxExitLag bounds how long before it was reported an exit is taken to have happened.
	maxExitLag = time.Second

	codeKilled = 137

	reasonCompleted = "Completed"
	reasonError     = "Error"
	reasonOOM       = "OOMKilled"
	reasonUnknown   = backend.ReasonLost

	// maxDetail bounds the text of an event, an error or a probe's output.
	maxDetail = 1024
	// maxMessages bounds the termination messages of a pod's containers together.
	maxMessages = 12 << 10
)

// addRun adds a run for a container that the runtime has.
func (p *Pod) addRun(c *container, found backend.Container) *run {
	r := c.put(&run{
		Run:       Run{Attempt: found.Attempt, Sandbox: found.Sandbox, Stage: StageCreated, ID: found.ID},
		knownAsOf: p.calls.last, adopted: p.state == StateInspecting,
		reusesAttempt: c.run(found.Attempt) != nil,
	})
	p.SandboxAttempts, c.preStarted = max(p.SandboxAttempts, found.Sandbox+1), 0
	if found.State != backend.Exited {
		r.ResourcesUncertain, c.ResourcesChanged = c.ResourcesChanged, false
	}
	if creating := p.calls.find(Create{RunID: c.id(r)}.key()); creating != nil {
		create := creating.action.(Create)
		r.Resources, r.PodResources = create.Resources, create.PodResources
	}
	return r
}

// observe applies what the runtime says of a container. A run's stage only moves forward, so a
// report that is out of date changes nothing.
func (p *Pod) observe(c *container, r *run, found backend.Container) {
	if c.role == roleNotInSpec && found.PreStop != nil {
		c.spec.Lifecycle = &v1.Lifecycle{PreStop: found.PreStop}
	}
	r.Hash = cmp.Or(r.Hash, found.Hash)
	if r.Image == "" && r.Hash == c.hash {
		r.Image = statusImage(found.Image, c.spec.Image)
	}
	r.Image = cmp.Or(r.Image, found.Image)
	r.ImageID = cmp.Or(r.ImageID, found.ImageID)
	r.User = cmp.Or(r.User, found.User)
	if found.State != backend.Running && found.State != backend.Exited {
		return
	}
	if found.Exit != nil && found.Exit.NeverRan {
		p.endInterruptedStart(c, r, found.Exit)
		return
	}
	if r.Stage < StageRunning {
		p.markRunning(c, r, found)
	}
	if found.State == backend.Exited {
		p.observeExit(c, r, cmp.Or(found.Exit, &backend.Exit{Code: codeKilled, Reason: reasonUnknown}))
	}
}

func (p *Pod) markRunning(c *container, r *run, found backend.Container) {
	r.Stage, r.StartedAt, r.RunningSince = StageRunning, storable(found.StartedAt), p.now.Mono
	c.ImageFailure, c.StartFailure, c.interruptions = Problem{}, Problem{}, BackOff{}
	switch {
	case r.adopted && !r.startDecided:
		r.RunningSince = p.now.Mono.Add(-p.now.age(found.StartedAt))
		// It began after the run before it, even if the wall clock has been changed since.
		if i, _ := c.index(r.Attempt); i > 0 {
			r.RunningSince = max(r.RunningSince, c.runs[i-1].RunningSince)
		}
	case found.Exit != nil && found.Exit.Reason == "StartError":
		p.warn(c, "Failed", "Error: %s", found.Exit.Message)
	default:
		p.emitNormal(c, "Started", "Container started")
	}
	if r.Attempt > 0 {
		p.saveBeforeStatus()
	}
}

func (p *Pod) observeExit(c *container, r *run, exit *backend.Exit) {
	message := clip(exit.Message, maxMessages/len(p.containers))
	if r.hasFinalOutcome() {
		p.reviseExit(c, r, exit, message)
		return
	}
	outcome := Outcome{
		Basis: Observed, Code: exit.Code, Reason: clip(exit.Reason, maxDetail), FinishedAt: storable(exit.FinishedAt),
		Message: message, MessageUnread: exit.MessageUnread,
	}
	if isLost(exit.Reason) {
		outcome.Basis = Presumed
	}
	p.endRun(r, outcome)
	p.watchForOOMKill(c, r)
}

// watchForOOMKill has a run that was killed inspected again. A runtime may learn of an OOM kill only
// after it has reported the exit, and sends no event for it.
func (p *Pod) watchForOOMKill(c *container, r *run) {
	mayBeOOMKill := r.Outcome.Code == codeKilled && r.Outcome.Reason == reasonError && !r.removed
	if mayBeOOMKill && !p.deleted() && c.role != roleNotInSpec {
		p.requestInspectionIn(50 * time.Millisecond)
		p.requestInspectionIn(time.Second)
	}
}

// isLost reports whether an exit's reason says that its code is not the container's own.
func isLost(reason string) bool {
	return reason == backend.ReasonLost || reason == backend.ReasonUnknown
}

// reviseExit adds what the runtime could not say when it first reported an exit.
func (p *Pod) reviseExit(c *container, r *run, exit *backend.Exit, message string) {
	known := &r.Outcome
	if known.Basis == NeverRan || known.Code != exit.Code {
		return
	}
	genericReason := known.Reason == reasonError || known.Reason == reasonCompleted
	if exit.Reason == reasonOOM && genericReason {
		known.Reason = reasonOOM
		p.saveBeforeStatus()
		p.logExit(c, r)
	}
	if known.MessageUnread && !exit.MessageUnread {
		known.Message, known.MessageUnread = message, false
		p.requestSave()
	}
}

// endRun records how a run ended.
func (p *Pod) endRun(r *run, outcome Outcome) {
	r.Stage, r.Outcome, r.knownAsOf = StageEnded, outcome, p.calls.last
	r.StartupPassed, r.Ready = false, false
	r.missingSince, r.unknownSince, r.killRequest = 0, 0, nil
	r.provisional = outcome.Basis == Presumed
	p.saveBeforeStatus()
}

// markRemoved notes that the runtime no longer has a run.
func (p *Pod) markRemoved(r *run) {
	r.mustRemove = false
	if r.removed {
		return
	}
	r.removed, r.knownAsOf = true, p.calls.last
	p.statusCache.needsRebuild = true
	if r.Stage == StageCreated {
		p.endRun(r, Outcome{Basis: NeverRan})
	} else if !r.ended() {
		r.missingSince = p.now.Mono
	}
}

// presumeMissingExits ends each run that went from the runtime lateExitTimeout ago with no exit seen.
func (p *Pod) presumeMissingExits() {
	for c, r := range p.runs {
		if r.missingSince == 0 {
			continue
		}
		if !p.awaitTime(r.missingSince.Add(lateExitTimeout)) {
			continue
		}
		p.presumeExit(c, r)
	}
}

// presumeExit ends a run whose exit nobody saw. It counts as a failure, except for an init
// container whose successors have run, since they start only after it has succeeded.
func (p *Pod) presumeExit(c *container, r *run) {
	outcome := Outcome{
		Basis: Presumed, Code: codeKilled, Reason: reasonUnknown,
		Message: "The container went from the runtime before its exit was seen",
	}
	if c.role == roleInit && r == c.newest() && slices.Index(p.containers, c) < p.furthestStarted(p.newestSandboxAttempt()) {
		outcome.Code, outcome.Reason = 0, reasonCompleted
		outcome.Message += ", but the containers after it have run"
	}
	p.endRun(r, outcome)
}

// clip cuts text to at most n bytes of valid UTF-8, as the API server stores it.
func clip(text string, n int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "")
}
