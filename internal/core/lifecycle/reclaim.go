package lifecycle

// reclaimRequest is the state of a [Shed].
type reclaimRequest struct {
	// open is set until the request is answered, and found once something had to go.
	open, found bool
}

// reclaimDisk removes what is dead of a pod that was evicted or asked to [Shed], and
// answers the request. It does not wait for the API server, or living pods would be
// evicted in the meantime.
func (p *Pod) reclaimDisk() {
	if p.reclaim.open || p.state == StateEnded && p.evicted() {
		p.removeExited()
	}
	if !p.reclaim.open {
		return
	}
	if p.hasReclaimable() {
		p.reclaim.found = true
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
	// Afterwards only the record says how the containers ended.
	if saved := p.storedOrHopeless(p.saves.forStatus); !saved {
		return
	}
	for c, r := range p.runs {
		if isRemovable(c, r) {
			p.ensureCall(Remove{c.id(r)})
		}
	}
	if p.state != StateEnded || p.anyRun(isRemovable) {
		return
	}
	for _, s := range p.sandboxes.all {
		if s.stage == sandboxStopped {
			p.ensureCall(RemoveSandbox{Attempt: s.attempt})
		}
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
