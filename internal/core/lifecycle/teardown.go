package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/internal/base/podspec"
)

// collect removes the runs and sandboxes that nobody needs. Each container keeps
// its last two runs, for its status and its logs, and because a kubelet that found
// none would run it again.
func (p *Pod) collect() {
	if !p.confirmed && !p.ending() || p.state >= StateRemoving {
		return
	}
	// A look in flight could bring back what is dropped from memory.
	forget := !p.calls.busy(verbLook)
	for _, c := range p.containers {
		last, previous := c.lastTwo((*run).ran)
		shown, shownBefore := c.lastTwo((*run).shown)
		newest := c.newest()
		c.runs = slices.DeleteFunc(c.runs, func(r *run) bool {
			kept := r == last || r == previous || r == shown || r == shownBefore
			if r.open() || kept && c.role != stray {
				return false
			}
			// Until the record has it, only the container shows that its start was no run.
			evidence := r.Outcome.Interrupted && !p.storedOrHopeless(p.saves.history)
			if !r.removed && !evidence {
				p.want(Remove{c.id(r)})
			}
			return forget && r.removed && r != newest
		})
	}
	newest := p.newestSandbox()
	p.sandboxes.all = slices.DeleteFunc(p.sandboxes.all, func(s *sandbox) bool {
		if s.attempt >= newest && !s.unasked {
			return false
		}
		inUse := p.anyRun(func(_ *container, r *run) bool { return r.Sandbox == s.attempt && !r.removed })
		if s.stage == sandboxStopped && !inUse {
			p.want(RemoveSandbox{Attempt: s.attempt})
		}
		return forget && s.stage == sandboxRemoved
	})
}

func (p *Pod) evicted() bool {
	return p.Ending.Cause == CauseEvicted || p.Ending.Cause == CauseOverLimit
}

// tearDown takes a pod that is ending through its last states.
func (p *Pod) tearDown() {
	if p.state == StateStopping && p.quiet() {
		p.Ended = true
		p.witness()
		p.emit(Released)
		p.become(StateEnded)
	}
	if p.state == StateRemoved && !p.empty() {
		// A call that was given up has landed.
		p.become(StateRemoving)
	}
	// The exited containers are all that keeps a kubelet from running them again,
	// until the API server has the pod as finished.
	if p.state == StateEnded && p.deleted() && (p.Gone || !p.fromAPI() || p.terminalInAPI()) {
		p.become(StateRemoving)
	}
	if (p.state == StateEnded || p.state == StateRemoving) && !p.released && p.quiet() {
		p.want(Release{})
	}
	if p.released && !p.vacated && (!p.evicted() || p.empty()) {
		p.vacated = true
		p.emit(Vacated)
	}
	if p.state == StateRemoving {
		p.removeRemains()
	}
	if p.state == StateRemoved && p.Gone && p.idle() {
		p.want(Erase{})
	}
}

// Deletable reports whether a deleted pod may leave the API server: its status is
// terminal, and it has no process, network or volume. As with the kubelet, the removal
// of what it leaves in the runtime holds nobody up. Whether the API server has taken that
// status, or never will, is for the publisher to say.
func (p *Pod) Deletable() bool {
	return p.state >= StateEnded && p.deleted() && p.released && p.quiet() && p.view.status != nil && podspec.Terminal(p.view.status.Phase)
}

// quiet reports whether no process of the pod is left, and none can appear.
func (p *Pod) quiet() bool {
	return !p.anyRun(isOpen) && p.sandboxes.allAtLeast(sandboxStopped) && !p.sandboxes.unsure &&
		!p.calls.busy(verbRunSandbox, verbCreate, verbStart)
}

// empty reports whether the runtime holds nothing of the pod.
func (p *Pod) empty() bool {
	return p.sandboxes.allAtLeast(sandboxRemoved) && !p.anyRun(func(_ *container, r *run) bool { return !r.removed || r.litter })
}

// idle reports whether no call is in flight but the one that erases the record.
func (p *Pod) idle() bool {
	return !slices.ContainsFunc(p.calls.inFlight, func(c *call) bool { return c.key.verb != verbErase })
}

func (p *Pod) removeRemains() {
	for _, s := range p.sandboxes.all {
		if s.stage == sandboxStopped {
			p.want(RemoveSandbox{Attempt: s.attempt})
		}
	}
	if !p.sandboxes.allAtLeast(sandboxRemoved) {
		return
	}
	for c, r := range p.runs {
		if r.ended() && !r.removed {
			p.want(Remove{c.id(r)})
		}
	}
	if p.empty() && p.released && !p.calls.busy(verbMount, verbResize) {
		p.want(RemovePod{})
	}
}

func (p *Pod) releaseEnded(err error) error {
	if err != nil {
		p.warn(nil, "FailedUnmount", "Failed to release the pod's volumes and resources: %v", err)
		p.doubt()
		return err
	}
	p.released = true
	return nil
}

func (p *Pod) podRemoved(err error) error {
	if err != nil {
		p.warn(nil, "FailedKillPod", "Failed to remove what is left of the pod: %v", err)
		p.doubt()
		return err
	}
	if p.state == StateRemoving && p.empty() {
		p.emit(TornDown)
		p.become(StateRemoved)
	}
	return nil
}

func (p *Pod) erased(err error) error {
	if err == nil {
		p.emit(Finished)
		p.become(StateForgotten)
	}
	return err
}
