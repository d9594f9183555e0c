package lifecycle

import "slices"

// collectGarbage removes the old runs and sandboxes of a pod that is not being removed as a whole.
func (p *Pod) collectGarbage() {
	if !p.mayStop() || p.state >= StateRemoving {
		return
	}
	for _, c := range p.containers {
		p.collectRuns(c)
	}
	p.collectSandboxes()
}

func (p *Pod) collectRuns(c *container) {
	garbage := c.garbageRuns()
	for _, r := range garbage {
		p.removeGarbageRun(c, r)
	}
	if !p.mayForgetRemoved() {
		return
	}
	// The newest run stays in memory, since the next attempt number follows from it.
	newest := c.newest()
	c.runs = slices.DeleteFunc(c.runs, func(r *run) bool {
		return r.removed && r != newest && slices.Contains(garbage, r)
	})
}

// garbageRuns returns the runs that have ended and are not needed. A container keeps its last
// two runs, for its status and its logs, and because a kubelet that took over the node and
// found none would run it again.
func (c *container) garbageRuns() []*run {
	last, previous := c.lastTwo((*run).ran)
	shown, shownBefore := c.lastTwo((*run).inStatus)
	kept := []*run{last, previous, shown, shownBefore}
	var garbage []*run
	for _, r := range c.runs {
		needed := c.role != roleNotInSpec && slices.Contains(kept, r)
		if !needed && !r.mayBeAlive() {
			garbage = append(garbage, r)
		}
	}
	return garbage
}

func (p *Pod) removeGarbageRun(c *container, r *run) {
	if r.removed {
		return
	}
	if r.Outcome.Interrupted {
		if !p.awaitSaved(p.saves.forStatus) {
			return // Until the record says so, only the container shows that its command never ran.
		}
	}
	p.ensureCall(Remove{c.id(r)})
}

func (p *Pod) collectSandboxes() {
	newest := p.newestSandboxAttempt()
	isGarbage := func(s *sandbox) bool { return s.attempt < newest || s.duplicate }
	for _, s := range p.sandboxes.all {
		if !isGarbage(s) || s.stage != sandboxStopped {
			continue
		}
		hasContainers := p.anyRun(func(_ *container, r *run) bool { return r.Sandbox == s.attempt && !r.removed })
		if !hasContainers {
			p.ensureCall(RemoveSandbox{Attempt: s.attempt})
		}
	}
	if p.mayForgetRemoved() {
		p.sandboxes.all = slices.DeleteFunc(p.sandboxes.all, func(s *sandbox) bool {
			return isGarbage(s) && s.stage == sandboxRemoved
		})
	}
}

// mayForgetRemoved reports whether removed runs and sandboxes may be dropped from memory. An
// inspection in flight may still list them, and they would then be taken for new ones.
func (p *Pod) mayForgetRemoved() bool { return !p.calls.busy(verbInspect) }
