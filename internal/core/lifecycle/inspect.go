package lifecycle

import (
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

// maxRereadWait is the longest wait between two tries to read a termination message.
const maxRereadWait = 30 * time.Second

// inspections tracks the pod's [Inspect] calls. Only an inspection can prove that a container or
// a sandbox is absent: the pod knows when it was issued, and does not know how old a relist is.
// Call IDs serve as the clock here: a call with a larger ID was issued later.
type inspections struct {
	// last is the newest inspection that succeeded.
	last CallID
	// requestedAfter asks for an inspection that is issued after this call.
	requestedAfter CallID
	// scheduled holds the times of further inspections.
	scheduled []Instant
	// firstAt is when the first inspection ended, or when the API server first sent the
	// spec, if that was later.
	firstAt Instant
	// adoptedSandbox is set if the first inspection found a ready sandbox.
	adoptedSandbox bool
	// reread is the back-off between inspections for a termination message that could not be read.
	reread BackOff
}

// requestInspection asks for an inspection that begins after now.
func (p *Pod) requestInspection() { p.inspections.requestedAfter = p.calls.last }

// inspectedSince reports whether an inspection that was issued after a call has succeeded.
func (p *Pod) inspectedSince(id CallID) bool { return p.inspections.last > id }

func (p *Pod) requestInspectionIn(d time.Duration) {
	p.inspections.scheduled = append(p.inspections.scheduled, p.after(d))
}

// inspectIfNeeded inspects a pod that has never been inspected, or not since that was requested.
func (p *Pod) inspectIfNeeded() {
	if p.state == StateForgotten {
		return
	}
	p.requestScheduledInspections()
	p.rereadMessages()
	// In a new pod both IDs are zero, so this also issues the first inspection.
	if !p.inspectedSince(p.inspections.requestedAfter) && !p.calls.busy(verbErase) {
		p.ensureCall(Inspect{})
	}
}

func (p *Pod) requestScheduledInspections() {
	for _, at := range p.inspections.scheduled {
		if p.reached(at) {
			p.requestInspection()
		} else {
			p.wakeAt(at)
		}
	}
	p.inspections.scheduled = slices.DeleteFunc(p.inspections.scheduled, p.reached)
}

// rereadMessages repeats the inspection, with a back-off, while the runtime has a container
// whose termination message could not be read.
func (p *Pod) rereadMessages() {
	wait := &p.inspections.reread
	if !p.anyRun(func(_ *container, r *run) bool { return r.Outcome.MessageUnread && !r.removed }) {
		*wait = BackOff{}
		return
	}
	if p.reached(wait.Until) {
		if wait.Failures > 0 {
			p.requestInspection()
		}
		wait.fail(p.now.Mono, time.Second, maxRereadWait)
	}
	p.wakeAt(wait.Until)
}

func (p *Pod) handleInspect(id CallID, res Result) error {
	if res.Err != nil {
		if p.state == StateInspecting && !p.restored {
			p.warn(nil, "FailedSync", "%v", res.Err)
		}
		return res.Err
	}
	p.inspections.last = id
	p.statusCache.needsRebuild = true
	p.applyInspectedSandboxes(id, res.Found.Sandboxes)
	for _, found := range res.Found.Containers {
		p.applyInspectedContainer(id, found)
	}
	for c, r := range p.runs {
		if id > r.knownAsOf && !slices.ContainsFunc(res.Found.Containers, c.id(r).is) {
			p.markRemoved(r)
		}
	}
	anyUnknown := p.anyRun(func(_ *container, r *run) bool { return r.stateUnknown() && r.present() })
	if anyUnknown && len(p.inspections.scheduled) == 0 {
		p.requestInspectionIn(time.Second)
	}
	if p.state == StateInspecting {
		p.finishFirstInspection(res.Found)
	}
	return nil
}

func (id RunID) is(c backend.Container) bool { return c.Name == id.Name && c.Attempt == id.Attempt }

func runID(c backend.Container) RunID { return RunID{Name: c.Name, Attempt: c.Attempt} }

func (p *Pod) applyInspectedContainer(inspection CallID, found backend.Container) {
	c := p.ensureContainer(found.Name)
	r := c.run(found.Attempt)
	if r != nil && inspection <= r.knownAsOf {
		// The inspection may be older than what is known, so it can only add to that.
		if r.ID == found.ID {
			p.observe(c, r, found)
		}
		return
	}
	if r != nil && isLateCreate(r, found) {
		p.markRemoved(r)
		r.mustRemove = true
		return
	}
	if r == nil || r.ID != found.ID {
		r = p.addRun(c, found)
	}

	r.removed, r.missingSince = false, 0
	switch {
	case r.ended():
		r.mustRemove = found.State != backend.Exited
	case found.State != backend.Unknown:
		r.unknownSince = 0
	case !r.stateUnknown():
		r.unknownSince, r.Stage = p.now.Mono, max(r.Stage, StageStarting)
	}
	p.observe(c, r, found)
}

// isLateCreate reports whether found comes from a create that timed out, and took effect only
// after another container with the same name and attempt had been started and removed.
func isLateCreate(r *run, found backend.Container) bool {
	return r.ID != found.ID && found.State == backend.Created && r.mayHaveStarted()
}

// handleRelist asks for an inspection if a relist differs from what is known.
func (p *Pod) handleRelist(listed backend.Pod) {
	if p.state == StateInspecting {
		return
	}
	if !p.sandboxes.matchRelist(listed.Sandboxes) || !p.runsMatchRelist(listed.Containers) {
		p.requestInspection()
	}
}

// runsMatchRelist reports whether a relist shows the containers as they are known.
func (p *Pod) runsMatchRelist(listed []backend.Container) bool {
	for _, found := range listed {
		_, r := p.findRun(runID(found))
		if r == nil || r.removed {
			return false
		}
		if r.ID != found.ID || r.expectedState() != found.State {
			return false
		}
	}
	expected := 0
	for _, r := range p.runs {
		if !r.removed {
			expected++
		}
	}
	return expected == len(listed)
}

// expectedState returns what the runtime should say of the run.
func (r *run) expectedState() backend.State {
	switch {
	case r.ended():
		return backend.Exited
	case r.stateUnknown():
		return backend.Unknown
	case r.Stage == StageRunning:
		return backend.Running
	}
	return backend.Created
}

// handleRuntimeEvent applies an event to the runs whose IDs are known. Anything else in it may
// be about an earlier pod with the same UID, so it only causes an inspection.
func (p *Pod) handleRuntimeEvent(change backend.Change) {
	for _, found := range change.Pod.Sandboxes {
		if p.sandboxEventNeedsInspection(found) {
			p.requestInspection()
		}
	}
	for _, found := range change.Pod.Containers {
		p.handleContainerEvent(found)
	}
	if change.Suspect != "" && p.idNeedsInspection(change.Suspect) {
		p.requestInspection()
	}
}

func (p *Pod) handleContainerEvent(found backend.Container) {
	c, r := p.findRun(runID(found))
	if r != nil && r.ID == found.ID && found.State != backend.Unknown {
		p.observe(c, r, found)
		return
	}
	if r == nil && p.calls.has(Create{RunID: runID(found)}) {
		return // The result of the create will bring this container.
	}
	if p.state < StateRemoving {
		p.requestInspection()
	}
}

// idNeedsInspection reports whether an event that gives only the ID of a container or a sandbox
// needs an inspection. It does not if the pod's own stop or removal explains it.
func (p *Pod) idNeedsInspection(id string) bool {
	if p.state >= StateRemoving {
		return false
	}
	for c, r := range p.runs {
		if r.ID == id {
			return !r.removed && !p.calls.has(Remove{c.id(r)})
		}
	}
	for _, s := range p.sandboxes.all {
		if s.id == id {
			return s.stage != sandboxRemoved && !p.calls.busy(verbStopSandbox, verbRemoveSandbox)
		}
	}
	return true
}
