package lifecycle

// shedRequest is the state of a [Shed].
type shedRequest struct {
	// open is set until the request is answered, and found once something had to go.
	open, found bool
}

// reclaimDisk removes what is dead of a pod that was evicted or asked to [Shed], and
// answers the request. It does not wait for the API server, or living pods would be
// evicted in the meantime.
func (p *Pod) reclaimDisk() {
	if p.shedding.open || p.state == StateEnded && p.evicted() {
		p.removeDead()
	}
	if !p.shedding.open {
		return
	}
	if p.holdsDead() {
		p.shedding.found = true
		return
	}
	answer := ShedNothing
	if p.shedding.found {
		answer = ShedSomething
	}
	p.emit(answer)
	p.shedding = shedRequest{}
}

// removeDead removes the containers that have exited, with their logs, and then the
// sandboxes of a pod that has ended. A deleted pod removes them anyway.
func (p *Pod) removeDead() {
	if p.state > StateEnded || !p.holdsDead() {
		return
	}
	// Afterwards only the record says how the containers ended.
	if saved := p.storedOrHopeless(p.saves.history); !saved {
		return
	}
	for c, r := range p.runs {
		if isDead(c, r) {
			p.want(Remove{c.id(r)})
		}
	}
	if p.state != StateEnded || p.anyRun(isDead) {
		return
	}
	for _, s := range p.sandboxes.all {
		if s.stage == sandboxStopped {
			p.want(RemoveSandbox{Attempt: s.attempt})
		}
	}
}

// holdsDead reports whether the node's disk still has something of the pod's that no
// process will use again.
func (p *Pod) holdsDead() bool {
	switch {
	case p.state < StateEnded:
		return p.anyRun(isDead)
	case p.state == StateEnded:
		return !p.released || !p.empty()
	}
	return p.state == StateRemoving
}

func isDead(_ *container, r *run) bool { return !r.open() && !r.removed }
