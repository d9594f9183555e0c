package lifecycle

import (
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

// maxRereadWait is the longest wait between two tries to read a termination message.
const maxRereadWait = 30 * time.Second

// looks says when the pod must be inspected. A look is the only proof of absence,
// because only of its own calls does the pod know when they began.
type looks struct {
	// last is the newest look that succeeded. It is too old unless it was issued
	// after doubt.
	last, doubt CallID
	// planned holds the times of further looks.
	planned []Instant
	// first is when the first look ended, or the API server first spoke, if that was later.
	first Instant
	// adoptedSandbox is set if the first look found a ready sandbox.
	adoptedSandbox bool
	// reread spaces out the looks for a termination message that could not be read.
	reread BackOff
}

// doubt asks for a look that begins after now.
func (p *Pod) doubt() { p.looks.doubt = p.calls.last }

func (p *Pod) doubtAfter(d time.Duration) {
	p.looks.planned = append(p.looks.planned, p.after(d))
}

func (p *Pod) look() {
	if p.state == StateForgotten {
		return
	}
	n := len(p.looks.planned)
	if p.looks.planned = slices.DeleteFunc(p.looks.planned, p.due); len(p.looks.planned) < n {
		p.doubt()
	}
	p.rereadMessages()
	if p.looks.last <= p.looks.doubt && !p.calls.busy(verbErase) {
		p.want(Look{})
	}
}

// rereadMessages looks again for as long as a termination message is unread and can
// still be had.
func (p *Pod) rereadMessages() {
	wait := &p.looks.reread
	if !p.anyRun(func(_ *container, r *run) bool { return r.Outcome.MessageUnread && !r.removed }) {
		*wait = BackOff{}
		return
	}
	if wait.Until <= p.now.Mono {
		if wait.Failures > 0 {
			p.doubt()
		}
		wait.fail(p.now.Mono, time.Second, maxRereadWait)
	}
	p.due(wait.Until)
}

func (p *Pod) looked(id CallID, res Result) error {
	if res.Err != nil {
		if p.state == StateLooking && !p.recorded {
			p.warn(nil, "FailedSync", "%v", res.Err)
		}
		return res.Err
	}
	p.looks.last, p.view.stale = id, true
	p.lookAtSandboxes(id, res.Found.Sandboxes)
	for _, found := range res.Found.Containers {
		p.lookAtContainer(id, found)
	}
	for c, r := range p.runs {
		if id > r.known && !slices.ContainsFunc(res.Found.Containers, c.id(r).is) {
			p.vanish(r)
		}
	}
	if p.anyRun(func(_ *container, r *run) bool { return r.unknown != 0 && r.present() }) && len(p.looks.planned) == 0 {
		p.doubtAfter(time.Second)
	}
	if p.state == StateLooking {
		p.adopt(res.Found)
	}
	return nil
}

func (id RunID) is(c backend.Container) bool { return c.Name == id.Name && c.Attempt == id.Attempt }

func runID(c backend.Container) RunID { return RunID{Name: c.Name, Attempt: c.Attempt} }

func (p *Pod) lookAtContainer(id CallID, found backend.Container) {
	c := p.containerOrStray(found.Name)
	r := c.run(found.Attempt)
	switch {
	case r == nil:
		r = p.discover(c, found)
	case id <= r.known:
		// The look may be older than what is known, so it can only add to that.
		if r.ID == found.ID {
			p.observe(c, r, found)
		}
		return
	case r.ID != found.ID && found.State == backend.Created && r.Stage > StageCreated && r.Outcome.Basis != Void:
		// A create that timed out has landed after the run that it was for.
		p.vanish(r)
		r.litter = true
		return
	case r.ID != found.ID:
		r = p.discover(c, found)
	}

	r.removed, r.vanished = false, 0
	switch {
	case r.ended():
		r.litter = found.State != backend.Exited
	case found.State != backend.Unknown:
		r.unknown = 0
	case r.unknown == 0:
		r.unknown, r.Stage = p.now.Mono, max(r.Stage, StageStarting)
	}
	p.observe(c, r, found)
}

// compare takes a look if a listing differs from what is known.
func (p *Pod) compare(listed backend.Pod) {
	if p.state == StateLooking {
		return
	}
	agrees := p.sandboxes.agree(listed.Sandboxes)
	held := 0
	for _, r := range p.runs {
		if !r.removed {
			held++
		}
	}
	for _, found := range listed.Containers {
		_, r := p.find(runID(found))
		agrees = agrees && r != nil && !r.removed && r.ID == found.ID && r.state() == found.State
	}
	if !agrees || held != len(listed.Containers) {
		p.doubt()
	}
}

// state returns what the runtime should say of the run.
func (r *run) state() backend.State {
	switch {
	case r.ended():
		return backend.Exited
	case r.unknown != 0:
		return backend.Unknown
	case r.Stage == StageRunning:
		return backend.Running
	}
	return backend.Created
}

// sight takes in an event. It can only move a known run forward. Anything else may
// be about an earlier pod of the same UID, and is a reason to look.
func (p *Pod) sight(change backend.Change) {
	for _, found := range change.Pod.Sandboxes {
		if p.sandboxIsNews(found) {
			p.doubt()
		}
	}
	for _, found := range change.Pod.Containers {
		c, r := p.find(runID(found))
		switch {
		case r != nil && r.ID == found.ID && found.State != backend.Unknown:
			p.observe(c, r, found)
		case r == nil && p.calls.find(Create{RunID: runID(found)}.key()) != nil:
			// The call's result will tell.
		case p.state < StateRemoving:
			p.doubt()
		}
	}
	if change.Suspect != "" && p.suspicious(change.Suspect) {
		p.doubt()
	}
}

// suspicious reports whether news of an ID could be more than the echo of a call.
func (p *Pod) suspicious(id string) bool {
	if p.state >= StateRemoving {
		return false
	}
	for c, r := range p.runs {
		if r.ID == id {
			return !r.removed && p.calls.find(Remove{c.id(r)}.key()) == nil
		}
	}
	for _, s := range p.sandboxes.all {
		if s.id == id {
			return s.stage != sandboxRemoved && !p.calls.busy(verbStopSandbox, verbRemoveSandbox)
		}
	}
	return true
}
