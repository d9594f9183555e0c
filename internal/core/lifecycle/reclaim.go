package lifecycle

// reclaimRequest is the state of a [ReclaimDisk].
type reclaimRequest struct {
	// requested is set until the request is answered.
	requested bool
	// The answer waits for an inspection that is issued after this call.
	inspectAfter CallID
	// found is set if there was something to remove.
	found bool
}

// handleReclaimDisk has the pod inspected first. A container that fills the disk often exits of
// it, and a runtime without events would not have said so yet.
func (p *Pod) handleReclaimDisk() {
	p.reclaim.requested = true
	if p.anyRun(func(_ *container, r *run) bool { return r.mayBeAlive() }) {
		p.reclaim.inspectAfter = p.calls.last
		p.requestInspection()
	}
}

// reclaimDisk removes the exited containers of a pod that was evicted or was sent [ReclaimDisk],
// and answers that request. It does not wait for the API server, since running pods would be
// evicted in the meantime.
func (p *Pod) reclaimDisk() {
	evictionDone := p.state == StateEnded && p.evicted()
	if p.reclaim.requested || evictionDone {
		p.removeExited()
	}
	if !p.reclaim.requested {
		return
	}
	if p.hasReclaimable() {
		p.reclaim.found = true
		return
	}
	if !p.inspectedSince(p.reclaim.inspectAfter) {
		return
	}
	answer := NothingToReclaim
	if p.reclaim.found {
		answer = DiskReclaimed
	}
	p.emit(answer)
	p.reclaim = reclaimRequest{}
}

// removeExited removes the containers that have exited, with their logs, and then the
// sandboxes of a pod that has ended. A deleted pod removes them anyway.
func (p *Pod) removeExited() {
	if p.state > StateEnded || !p.hasReclaimable() {
		return
	}
	if !p.awaitSaved(p.saves.forStatus) {
		return // Afterwards only the record says how the containers ended.
	}
	for c, r := range p.runs {
		if isRemovable(c, r) {
			p.ensureCall(Remove{c.id(r)})
		}
	}
	if p.state == StateEnded && !p.anyRun(isRemovable) {
		p.removeStoppedSandboxes()
	}
}

// hasReclaimable reports whether the node's disk still has something of the pod's that no
// process will use again.
func (p *Pod) hasReclaimable() bool {
	switch {
	case p.state < StateEnded:
		return p.anyRun(isRemovable)
	case p.state == StateEnded:
		return !p.volumesReleased || !p.allRemoved()
	}
	return p.state == StateRemoving
}

func isRemovable(_ *container, r *run) bool { return !r.mayBeAlive() && !r.removed }
