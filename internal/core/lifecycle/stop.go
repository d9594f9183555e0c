package lifecycle

import (
	"errors"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

const (
	// minGrace is the time that a container gets after its signal, even when the
	// deadline has passed.
	minGrace = 2 * time.Second
	// unknownTimeout is how long the runtime may report a container's state as unknown.
	// After that the container is stopped, which makes its state known.
	unknownTimeout = 5 * time.Second
)

var errStillRunning = errors.New("the runtime reported success, but the container still runs")

// killRequest says that a container has failed a probe or its postStart hook. Both also fail
// when it has just exited by itself, so it is stopped only if a later inspection finds it running.
type killRequest struct {
	cause  Cause
	detail string
	grace  time.Duration
	// after is the last call that was issued before the failure.
	after CallID
}

func (p *Pod) requestKill(r *run, cause Cause, detail string, grace time.Duration) {
	if r.killRequest != nil {
		return
	}
	r.killRequest = &killRequest{cause: cause, detail: clip(detail, maxDetail), grace: grace, after: p.calls.last}
	p.requestInspection()
}

// killConfirmed reports whether an inspection has found a run alive since its kill was requested.
func (p *Pod) killConfirmed(r *run) bool {
	return r.killRequest != nil && p.inspectedSince(r.killRequest.after) && !r.stateUnknown()
}

// requestStops decides which runs must stop, and by when. stopRuns then stops them.
func (p *Pod) requestStops() {
	for c, r := range p.runs {
		if r.present() {
			p.requestStopIfNeeded(c, r)
		}
	}
}

func (p *Pod) requestStopIfNeeded(c *container, r *run) {
	if p.ending() {
		p.requestStop(c, r, p.Ending.Cause, "", p.Ending.Deadline)
		return
	}
	if r.BeforeRestartAll {
		p.requestStop(c, r, CauseRestartAll, "", p.now.Mono)
		return
	}
	if r.stopRequested() || !p.mayStop() {
		return
	}
	if p.killConfirmed(r) {
		kill := r.killRequest
		p.requestStop(c, r, kill.cause, kill.detail, p.after(kill.grace))
		return
	}
	if cause := p.reasonToStop(c, r); cause != "" {
		p.requestStop(c, r, cause, "", p.after(p.gracePeriod()))
		return
	}
	if r.stateUnknown() {
		p.wakeAt(r.unknownSince.Add(unknownTimeout))
	}
}

// reasonToStop returns why a run must stop although its pod goes on, or "".
func (p *Pod) reasonToStop(c *container, r *run) Cause {
	// An init or ephemeral container that has started is left to finish with its old image.
	followsImage := c.longRunning() || r.Stage == StageCreated
	switch {
	case c.role == roleNotInSpec || p.superseded(c, r):
		return CauseUnwanted
	case !p.inCurrentSandbox(r):
		return CauseSandboxLost
	case r.stateUnknown() && p.reached(r.unknownSince.Add(unknownTimeout)):
		return CauseUnknown
	case followsImage && r.hasOldImage(c):
		return CauseImage
	case p.resizeNeedsRestart(c, r):
		return CauseResize
	}
	return ""
}

// superseded reports whether a run is one too many for its container. A run that was only
// created never displaces one that has started: it may come from a create that timed out
// and took effect late, even for an earlier pod with this UID.
func (p *Pod) superseded(c *container, r *run) bool {
	if r.Stage == StageCreated {
		return r != c.newest() || !p.needsStart(c)
	}
	return slices.ContainsFunc(c.runs, func(other *run) bool {
		return other.Attempt > r.Attempt && other.mayHaveStarted()
	})
}

// mayHaveStarted reports whether the run has started, or its start may have been issued.
func (r *run) mayHaveStarted() bool { return r.ran() || r.Stage == StageStarting }

// requestStop records the decision to stop a run. A second request keeps the first cause,
// and can only make the deadline earlier.
func (p *Pod) requestStop(c *container, r *run, cause Cause, detail string, deadline Instant) {
	if r.stopRequested() {
		if deadline < r.Stop.Deadline {
			r.Stop.Deadline = deadline
			p.requestSave()
		}
		return
	}
	r.Stop = StopRequest{Cause: cause, Detail: detail, Began: p.now.Mono, Deadline: deadline}
	r.stopRevision = p.requestSave()
	if r.Stage == StageCreated {
		return // It has no process, so there is no Killing event.
	}
	switch {
	case cause == CauseLiveness || cause == CauseStartup:
		p.emitNormal(c, "Killing", "Container %s failed %s probe, will be restarted", c.name, string(cause))
	case p.ending():
		p.emitNormal(c, "Killing", "Stopping container %s", c.name)
	default:
		p.emitNormal(c, "Killing", "Stopping container %s: %v", c.name, cause)
	}
}

// stopRuns carries out the stops that have been requested.
func (p *Pod) stopRuns() {
	for c, r := range p.runs {
		if r.mustRemove {
			p.ensureCall(Remove{c.id(r)})
		} else if r.present() && r.stopRequested() {
			p.stopRun(c, r)
		}
	}
}

// stopRun runs the preStop hook, and then has the runtime signal the container and, at the
// deadline, kill it.
func (p *Pod) stopRun(c *container, r *run) {
	if r.Stage == StageCreated {
		p.ensureCall(Remove{c.id(r)}) // It has no process to stop.
		return
	}
	if r.Stage == StageStarting && p.calls.has(Start{c.id(r)}) {
		return // The start's result will say whether there is a process to stop.
	}
	if r.Stop.Signalled == 0 {
		if !p.awaitSaved(r.stopRevision) {
			return // The deadline must survive a crash of the agent.
		}
		if done := p.runPreStop(c, r); !done {
			return
		}
		if !p.awaitSidecarTurn(c, r) {
			return
		}
		r.Stop.Signalled = p.now.Mono
	}
	p.ensureCall(Stop{RunID: c.id(r), Deadline: p.killTime(r)})
}

// awaitSidecarTurn reports whether a run may be signalled. When all containers stop, a sidecar
// waits for those that come after it in start order, but only until its deadline.
func (p *Pod) awaitSidecarTurn(c *container, r *run) (over bool) {
	allStop := p.ending() || r.Stop.Cause == CauseSandboxLost
	if c.role != roleSidecar || !allStop {
		return true
	}
	inUse := slices.ContainsFunc(p.containersAfter(c), func(later *container) bool {
		return later.startsInOrder() && slices.ContainsFunc(later.runs, (*run).present)
	})
	if !inUse {
		return true
	}
	return p.awaitTime(r.Stop.Deadline)
}

// killTime returns when a run that was signalled is killed. It gets at least minGrace, except
// in a restart of all containers and in a forced stop of `keelet run`.
func (p *Pod) killTime(r *run) Instant {
	grace := p.spec.DeletionGracePeriodSeconds
	forced := p.traits().KillsAtZeroGrace && grace != nil && *grace == 0
	if r.BeforeRestartAll || forced {
		return r.Stop.Deadline
	}
	return max(r.Stop.Deadline, r.Stop.Signalled.Add(minGrace))
}

func (p *Pod) handleStop(a Stop, res Result) error {
	c, r := p.findRun(a.RunID)
	if r == nil {
		return nil
	}
	found, err := containerFrom(a.RunID, res)
	if isAbsent(err) {
		p.markRemoved(r)
		return nil
	}
	if err == nil {
		err = p.observeStopped(c, r, found)
	}
	if err != nil {
		p.warn(c, "FailedKillPod", "Failed to stop container %s: %v", c.name, err)
		p.requestInspection()
	}
	return err
}

// observeStopped applies what the runtime says of a container after a stop that succeeded.
// It returns an error if that shows that the run has not stopped.
func (p *Pod) observeStopped(c *container, r *run, found backend.Container) error {
	if found.ID != r.ID {
		return errNoContainer
	}
	if found.State == backend.Exited {
		p.observe(c, r, found)
		return nil
	}
	if r.ended() {
		return nil
	}
	if found.State == backend.Unknown {
		p.presumeExit(c, r)
		return nil
	}
	if found.State == backend.Created && r.Stage == StageStarting {
		// A start that timed out could still take effect. Only a removal rules that out.
		r.mustRemove = true
		return nil
	}
	return errStillRunning
}

func (p *Pod) handleRemove(a Remove, err error) error {
	_, r := p.findRun(a.RunID)
	if err != nil && !isAbsent(err) {
		if r != nil {
			// The removal may never work, or may take effect late, so the next run
			// must not use this attempt number again.
			r.Outcome.Interrupted = false
		}
		p.requestInspection()
		return err
	}
	if r != nil {
		p.markRemoved(r)
		r.knownAsOf = p.calls.last
	}
	return nil
}
