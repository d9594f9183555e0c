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
	// unknownTimeout is how long the runtime may be unsure of a container before
	// it is stopped, to be sure.
	unknownTimeout = 5 * time.Second
)

var errStillRunning = errors.New("the runtime reported success, but the container still runs")

// killRequest is a reason to kill a container as sick. It waits for a look that shows
// the container running, since probes and hooks also fail when it has just exited.
type killRequest struct {
	cause  Cause
	detail string
	grace  time.Duration
	after  CallID
}

func (p *Pod) requestKill(r *run, cause Cause, detail string, grace time.Duration) {
	if r.killRequest == nil {
		r.killRequest = &killRequest{cause: cause, detail: clip(detail, maxDetail), grace: grace, after: p.calls.last}
		p.requestInspection()
	}
}

// requestStops decides which runs must stop. Until its source has confirmed the pod,
// only its ending stops any: nothing would be started in their place.
func (p *Pod) requestStops() {
	for c, r := range p.runs {
		switch {
		case !r.present():
		case p.ending():
			p.requestStop(c, r, p.Ending.Cause, "", p.Ending.Deadline)
		case r.BeforeRestartAll:
			p.requestStop(c, r, CauseRestartAll, "", p.now.Mono)
		case !p.specConfirmed || r.stopping():
		case r.killRequest != nil && p.inspections.last > r.killRequest.after && r.unknownSince == 0:
			p.requestStop(c, r, r.killRequest.cause, r.killRequest.detail, p.after(r.killRequest.grace))
		default:
			if cause := p.reasonToStop(c, r); cause != "" {
				p.requestStop(c, r, cause, "", p.after(p.grace()))
			}
		}
	}
}

// reasonToStop returns why a run does not belong in an active pod, if it does not.
func (p *Pod) reasonToStop(c *container, r *run) Cause {
	switch {
	case c.role == roleNotInSpec || p.superseded(c, r):
		return CauseUnwanted
	case !p.inCurrentSandbox(r):
		return CauseSandboxLost
	case r.unknownSince != 0 && p.due(r.unknownSince.Add(unknownTimeout)):
		return CauseUnknown
	case r.outdated(c) && (r.Stage == StageCreated || c.role == roleRegular || c.role == roleSidecar):
		return CauseImage
	case p.resizeNeedsRestart(c, r):
		return CauseResize
	}
	return ""
}

// superseded reports whether another run of its container has the better claim. A
// create that lands late, even one for an earlier pod with this UID, displaces nothing.
func (p *Pod) superseded(c *container, r *run) bool {
	if r.Stage == StageCreated {
		return r != c.newest() || !p.needsStart(c)
	}
	return slices.ContainsFunc(c.runs, func(other *run) bool {
		return other.Attempt > r.Attempt && (other.ran() || other.Stage == StageStarting)
	})
}

// requestStop decides to stop a run. The first cause stands, and so does the earliest
// deadline.
func (p *Pod) requestStop(c *container, r *run, cause Cause, detail string, deadline Instant) {
	if r.stopping() {
		if deadline < r.Stop.Deadline {
			r.Stop.Deadline = deadline
			p.saveSoon()
		}
		return
	}
	r.Stop = StopRequest{Cause: cause, Detail: detail, Began: p.now.Mono, Deadline: deadline}
	r.stopRevision = p.saveSoon()
	switch {
	case r.Stage == StageCreated:
	case cause == CauseLiveness || cause == CauseStartup:
		p.emitNormal(c, "Killing", "Container %s failed %s probe, will be restarted", c.name, string(cause))
	case p.ending():
		p.emitNormal(c, "Killing", "Stopping container %s", c.name)
	default:
		p.emitNormal(c, "Killing", "Stopping container %s: %v", c.name, cause)
	}
}

// stopRuns carries out the stops: the preStop hook, then the signal and the kill.
func (p *Pod) stopRuns() {
	for c, r := range p.runs {
		switch {
		case r.mustRemove:
			p.ensureCall(Remove{c.id(r)})
		case !r.present() || !r.stopping():
		case r.Stage == StageCreated:
			p.ensureCall(Remove{c.id(r)})
		case r.Stage == StageStarting && p.calls.find(Start{c.id(r)}.key()) != nil:
			// The start's result says what there is to stop.
		case r.Stop.Signalled != 0 || p.storedOrHopeless(r.stopRevision) && p.runPreStop(c, r) && p.inStopOrder(c, r):
			if r.Stop.Signalled == 0 {
				r.Stop.Signalled = p.now.Mono
			}
			p.ensureCall(Stop{RunID: c.id(r), Deadline: p.killTime(r)})
		}
	}
}

// inStopOrder reports whether a run may be signalled. When the whole pod stops, a
// sidecar waits for all that may use it, until the deadline.
func (p *Pod) inStopOrder(c *container, r *run) bool {
	if c.role != roleSidecar || !p.ending() && r.Stop.Cause != CauseSandboxLost {
		return true
	}
	inUse := slices.ContainsFunc(p.containers[slices.Index(p.containers, c)+1:], func(later *container) bool {
		return later.role != roleEphemeral && later.role != roleNotInSpec && slices.ContainsFunc(later.runs, (*run).present)
	})
	return !inUse || p.due(r.Stop.Deadline)
}

func (p *Pod) killTime(r *run) Instant {
	grace := p.spec.DeletionGracePeriodSeconds
	if r.BeforeRestartAll || p.traits().KillsAtZeroGrace && grace != nil && *grace == 0 {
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
	switch {
	case err != nil && backend.ClassOf(err) == backend.ErrAbsent:
		p.markRemoved(r)
		return nil
	case err != nil:
	case found.ID != r.ID:
		err = errNoContainer
	case found.State == backend.Exited:
		p.observe(c, r, found)
	case r.ended():
	case found.State == backend.Unknown:
		p.presumeExit(c, r)
	case found.State == backend.Created && r.Stage == StageStarting:
		// A start that timed out could still land. Only a removal rules that out.
		r.mustRemove = true
	default:
		err = errStillRunning
	}
	if err != nil {
		p.warn(c, "FailedKillPod", "Failed to stop container %s: %v", c.name, err)
		p.requestInspection()
	}
	return err
}

func (p *Pod) handleRemove(a Remove, err error) error {
	_, r := p.findRun(a.RunID)
	if err != nil && backend.ClassOf(err) != backend.ErrAbsent {
		if r != nil {
			// The removal may never work, or may yet land, so its key is not used again.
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
