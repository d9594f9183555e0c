package lifecycle

import (
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

// maxRereadWait is the longest wait between two tries to read a termination message.
const maxRereadWait = 30 * time.Second

// inspections says when the pod must be inspected. A look is the only proof of absence,
// because only of its own calls does the pod know when they began.
type inspections struct {
	// last is the newest look that succeeded. It is too old unless it was issued
	// after doubt.
	last, requestedAfter CallID
	// scheduled holds the times of further looks.
	scheduled []Instant
	// firstAt is when the first look ended, or the API server first spoke, if that was later.
	firstAt Instant
	// adoptedSandbox is set if the first look found a ready sandbox.
	adoptedSandbox bool
	// reread spaces out the looks for a termination message that could not be read.
	reread BackOff
}

// requestInspection asks for a look that begins after now.
func (p *Pod) requestInspection() { p.inspections.requestedAfter = p.calls.last }

func (p *Pod) requestInspectionIn(d time.Duration) {
	p.inspections.scheduled = append(p.inspections.scheduled, p.after(d))
}

func (p *Pod) inspectIfNeeded() {
	if p.state == StateForgotten {
		return
	}
	n := len(p.inspections.scheduled)
	if p.inspections.scheduled = slices.DeleteFunc(p.inspections.scheduled, p.due); len(p.inspections.scheduled) < n {
		p.requestInspection()
	}
	p.rereadMessages()
	if p.inspections.last <= p.inspections.requestedAfter && !p.calls.busy(verbErase) {
		p.ensureCall(Inspect{})
	}
}

// rereadMessages looks again for as long as a termination message is unread and can
// still be had.
func (p *Pod) rereadMessages() {
	wait := &p.inspections.reread
	if !p.anyRun(func(_ *container, r *run) bool { return r.Outcome.MessageUnread && !r.removed }) {
		*wait = BackOff{}
		return
	}
	if wait.Until <= p.now.Mono {
		if wait.Failures > 0 {
			p.requestInspection()
		}
		wait.fail(p.now.Mono, time.Second, maxRereadWait)
	}
	p.due(wait.Until)
}

func (p *Pod) handleInspect(id CallID, res Result) error {
	if res.Err != nil {
		if p.state == StateInspecting && !p.restored {
			p.warn(nil, "FailedSync", "%v", res.Err)
		}
		return res.Err
	}
	p.inspections.last, p.statusCache.stale = id, true
	p.applyInspectedSandboxes(id, res.Found.Sandboxes)
	for _, found := range res.Found.Containers {
		p.applyInspectedContainer(id, found)
	}
	for c, r := range p.runs {
		if id > r.knownAsOf && !slices.ContainsFunc(res.Found.Containers, c.id(r).is) {
			p.markRemoved(r)
		}
	}
	if p.anyRun(func(_ *container, r *run) bool { return r.unknownSince != 0 && r.present() }) && len(p.inspections.scheduled) == 0 {
		p.requestInspectionIn(time.Second)
	}
	if p.state == StateInspecting {
		p.adopt(res.Found)
	}
	return nil
}

func (id RunID) is(c backend.Container) bool { return c.Name == id.Name && c.Attempt == id.Attempt }

func runID(c backend.Container) RunID { return RunID{Name: c.Name, Attempt: c.Attempt} }

func (p *Pod) applyInspectedContainer(id CallID, found backend.Container) {
	c := p.ensureContainer(found.Name)
	r := c.run(found.Attempt)
	switch {
	case r == nil:
		r = p.addRun(c, found)
	case id <= r.knownAsOf:
		// The look may be older than what is known, so it can only add to that.
		if r.ID == found.ID {
			p.observe(c, r, found)
		}
		return
	case r.ID != found.ID && found.State == backend.Created && r.Stage > StageCreated && r.Outcome.Basis != NeverRan:
		// A create that timed out has landed after the run that it was for.
		p.markRemoved(r)
		r.mustRemove = true
		return
	case r.ID != found.ID:
		r = p.addRun(c, found)
	}

	r.removed, r.missingSince = false, 0
	switch {
	case r.ended():
		r.mustRemove = found.State != backend.Exited
	case found.State != backend.Unknown:
		r.unknownSince = 0
	case r.unknownSince == 0:
		r.unknownSince, r.Stage = p.now.Mono, max(r.Stage, StageStarting)
	}
	p.observe(c, r, found)
}

// handleRelist takes a look if a listing differs from what is known.
func (p *Pod) handleRelist(listed backend.Pod) {
	if p.state == StateInspecting {
		return
	}
	agrees := p.sandboxes.matchRelist(listed.Sandboxes)
	held := 0
	for _, r := range p.runs {
		if !r.removed {
			held++
		}
	}
	for _, found := range listed.Containers {
		_, r := p.findRun(runID(found))
		agrees = agrees && r != nil && !r.removed && r.ID == found.ID && r.expectedState() == found.State
	}
	if !agrees || held != len(listed.Containers) {
		p.requestInspection()
	}
}

// expectedState returns what the runtime should say of the run.
func (r *run) expectedState() backend.State {
	switch {
	case r.ended():
		return backend.Exited
	case r.unknownSince != 0:
		return backend.Unknown
	case r.Stage == StageRunning:
		return backend.Running
	}
	return backend.Created
}

// handleRuntimeEvent takes in an event. It can only move a known run forward. Anything else may
// be about an earlier pod of the same UID, and is a reason to look.
func (p *Pod) handleRuntimeEvent(change backend.Change) {
	for _, found := range change.Pod.Sandboxes {
		if p.sandboxEventNeedsInspection(found) {
			p.requestInspection()
		}
	}
	for _, found := range change.Pod.Containers {
		c, r := p.findRun(runID(found))
		switch {
		case r != nil && r.ID == found.ID && found.State != backend.Unknown:
			p.observe(c, r, found)
		case r == nil && p.calls.find(Create{RunID: runID(found)}.key()) != nil:
			// The call's result will tell.
		case p.state < StateRemoving:
			p.requestInspection()
		}
	}
	if change.Suspect != "" && p.idNeedsInspection(change.Suspect) {
		p.requestInspection()
	}
}

// idNeedsInspection reports whether news of an ID could be more than the echo of a call.
func (p *Pod) idNeedsInspection(id string) bool {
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
