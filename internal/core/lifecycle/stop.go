package lifecycle

import (
	"errors"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

const (
	// minGrace is the time that a container gets after its signal, even when the
	// deadline has passed.
	minGrace = 2 * time.Second
	// unknownPatience is how long the runtime may be unsure of a container before
	// it is stopped, to be sure.
	unknownPatience = 5 * time.Second
)

var errStillRunning = errors.New("the runtime reported success, but the container still runs")

// verdict is a reason to kill a container as sick. It waits for a look that shows
// the container running, since probes and hooks also fail when it has just exited.
type verdict struct {
	cause  Cause
	detail string
	grace  time.Duration
	after  CallID
}

func (p *Pod) accuse(r *run, cause Cause, detail string, grace time.Duration) {
	if r.verdict == nil {
		r.verdict = &verdict{cause: cause, detail: clip(detail, maxDetail), grace: grace, after: p.calls.last}
		p.doubt()
	}
}

// condemn decides which runs must stop. Until its source has confirmed the pod,
// only its ending stops any: nothing would be started in their place.
func (p *Pod) condemn() {
	for c, r := range p.runs {
		switch {
		case !r.present():
		case p.ending():
			p.stop(c, r, p.Ending.Cause, "", p.Ending.Deadline)
		case r.Retired:
			p.stop(c, r, CauseRestartAll, "", p.now.Mono)
		case !p.confirmed || r.stopping():
		case r.verdict != nil && p.looks.last > r.verdict.after && r.unknown == 0:
			p.stop(c, r, r.verdict.cause, r.verdict.detail, p.after(r.verdict.grace))
		default:
			if cause := p.unfit(c, r); cause != "" {
				p.stop(c, r, cause, "", p.after(p.grace()))
			}
		}
	}
}

// unfit returns why a run does not belong in an active pod, if it does not.
func (p *Pod) unfit(c *container, r *run) Cause {
	switch {
	case c.role == stray || p.superfluous(c, r):
		return CauseUnwanted
	case !p.inCurrentSandbox(r):
		return CauseSandboxLost
	case r.unknown != 0 && p.due(r.unknown.Add(unknownPatience)):
		return CauseUnknown
	case r.outdated(c) && (r.Stage == StageCreated || c.role == regular || c.role == sidecar):
		return CauseImage
	case p.resizeNeedsRestart(c, r):
		return CauseResize
	}
	return ""
}

// superfluous reports whether another run of its container has the better claim. A
// create that lands late, even one for an earlier pod with this UID, displaces nothing.
func (p *Pod) superfluous(c *container, r *run) bool {
	if r.Stage == StageCreated {
		return r != c.newest() || !p.owed(c)
	}
	return slices.ContainsFunc(c.runs, func(other *run) bool {
		return other.Attempt > r.Attempt && (other.ran() || other.Stage == StageStarting)
	})
}

// stop decides to stop a run. The first cause stands, and so does the earliest
// deadline.
func (p *Pod) stop(c *container, r *run, cause Cause, detail string, deadline Instant) {
	if r.stopping() {
		if deadline < r.Stop.Deadline {
			r.Stop.Deadline = deadline
			p.saveSoon()
		}
		return
	}
	r.Stop = Stopping{Cause: cause, Detail: detail, Began: p.now.Mono, Deadline: deadline}
	r.stopStored = p.saveSoon()
	switch {
	case r.Stage == StageCreated:
	case cause == CauseLiveness || cause == CauseStartup:
		p.inform(c, "Killing", "Container %s failed %s probe, will be restarted", c.name, string(cause))
	case p.ending():
		p.inform(c, "Killing", "Stopping container %s", c.name)
	default:
		p.inform(c, "Killing", "Stopping container %s: %v", c.name, cause)
	}
}

// stopRuns carries out the stops: the preStop hook, then the signal and the kill.
func (p *Pod) stopRuns() {
	for c, r := range p.runs {
		switch {
		case r.litter:
			p.want(Remove{c.id(r)})
		case !r.present() || !r.stopping():
		case r.Stage == StageCreated:
			p.want(Remove{c.id(r)})
		case r.Stage == StageStarting && p.calls.find(Start{c.id(r)}.key()) != nil:
			// The start's result says what there is to stop.
		case r.Stop.Signalled != 0 || p.storedOrHopeless(r.stopStored) && p.preStop(c, r) && p.inStopOrder(c, r):
			if r.Stop.Signalled == 0 {
				r.Stop.Signalled = p.now.Mono
			}
			p.want(Stop{RunID: c.id(r), Deadline: p.killTime(r)})
		}
	}
}

// inStopOrder reports whether a run may be signalled. When the whole pod stops, a
// sidecar waits for all that may use it, until the deadline.
func (p *Pod) inStopOrder(c *container, r *run) bool {
	if c.role != sidecar || !p.ending() && r.Stop.Cause != CauseSandboxLost {
		return true
	}
	inUse := slices.ContainsFunc(p.containers[slices.Index(p.containers, c)+1:], func(later *container) bool {
		return later.role != ephemeral && later.role != stray && slices.ContainsFunc(later.runs, (*run).present)
	})
	return !inUse || p.due(r.Stop.Deadline)
}

func (p *Pod) killTime(r *run) Instant {
	grace := p.spec.DeletionGracePeriodSeconds
	if r.Retired || p.id.Origin == podspec.SourceRun && grace != nil && *grace == 0 {
		return r.Stop.Deadline
	}
	return max(r.Stop.Deadline, r.Stop.Signalled.Add(minGrace))
}

func (p *Pod) stopped(a Stop, res Result) error {
	c, r := p.find(a.RunID)
	if r == nil {
		return nil
	}
	found, err := returned(a.RunID, res)
	switch {
	case err != nil && backend.ClassOf(err) == backend.ErrAbsent:
		p.vanish(r)
		return nil
	case err != nil:
	case found.ID != r.ID:
		err = errNoContainer
	case found.State == backend.Exited:
		p.observe(c, r, found)
	case r.ended():
	case found.State == backend.Unknown:
		p.presume(c, r)
	case found.State == backend.Created && r.Stage == StageStarting:
		// A start that timed out could still land. Only a removal rules that out.
		r.litter = true
	default:
		err = errStillRunning
	}
	if err != nil {
		p.warn(c, "FailedKillPod", "Failed to stop container %s: %v", c.name, err)
		p.doubt()
	}
	return err
}

func (p *Pod) removed(a Remove, err error) error {
	_, r := p.find(a.RunID)
	if err != nil && backend.ClassOf(err) != backend.ErrAbsent {
		if r != nil {
			// The removal may never work, or may yet land, so its key is not used again.
			r.Outcome.Interrupted = false
		}
		p.doubt()
		return err
	}
	if r != nil {
		p.vanish(r)
		r.known = p.calls.last
	}
	return nil
}
