package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/internal/base/podspec"
)

// collectGarbage removes the runs and sandboxes that nobody needs. Each container keeps
// its last two runs, for its status and its logs, and because a kubelet that found
// none would run it again.
func (p *Pod) collectGarbage() {
	if !p.specConfirmed && !p.ending() || p.state >= StateRemoving {
		return
	}
	// A look in flight could bring back what is dropped from memory.
	forget := !p.calls.busy(verbInspect)
	for _, c := range p.containers {
		last, previous := c.lastTwo((*run).ran)
		shown, shownBefore := c.lastTwo((*run).inStatus)
		newest := c.newest()
		c.runs = slices.DeleteFunc(c.runs, func(r *run) bool {
			kept := r == last || r == previous || r == shown || r == shownBefore
			if r.mayBeAlive() || kept && c.role != roleNotInSpec {
				return false
			}
			// Until the record has it, only the container shows that its start was no run.
			evidence := r.Outcome.Interrupted && !p.storedOrHopeless(p.saves.forStatus)
			if !r.removed && !evidence {
				p.ensureCall(Remove{c.id(r)})
			}
			return forget && r.removed && r != newest
		})
	}
	newest := p.newestSandbox()
	p.sandboxes.all = slices.DeleteFunc(p.sandboxes.all, func(s *sandbox) bool {
		if s.attempt >= newest && !s.duplicate {
			return false
		}
		inUse := p.anyRun(func(_ *container, r *run) bool { return r.Sandbox == s.attempt && !r.removed })
		if s.stage == sandboxStopped && !inUse {
			p.ensureCall(RemoveSandbox{Attempt: s.attempt})
		}
		return forget && s.stage == sandboxRemoved
	})
}

func (p *Pod) evicted() bool {
	return p.Ending.Cause == CauseEvicted || p.Ending.Cause == CauseOverLimit
}

// tearDown takes a pod that is ending through its last states.
func (p *Pod) tearDown() {
	if p.state == StateStopping && p.allStopped() {
		p.Ended = true
		p.saveUnlessAPIHasIt()
		p.emit(ResourcesFreed)
		p.become(StateEnded)
	}
	if p.state == StateRemoved && !p.allRemoved() {
		// A call that was given up has landed.
		p.become(StateRemoving)
	}
	// The exited containers are all that keeps a kubelet from running them again,
	// until the API server has the pod as finished.
	if p.state == StateEnded && p.deleted() && (p.Gone || !p.fromAPI() || p.terminalInAPI()) {
		p.become(StateRemoving)
	}
	if (p.state == StateEnded || p.state == StateRemoving) && !p.volumesReleased && p.allStopped() {
		p.ensureCall(Release{})
	}
	if p.volumesReleased && !p.storageFreed && (!p.evicted() || p.allRemoved()) {
		p.storageFreed = true
		p.emit(StorageFreed)
	}
	if p.state == StateRemoving {
		p.removeRemains()
	}
	if p.state == StateRemoved && p.Gone && p.idle() {
		p.ensureCall(Erase{})
	}
}

// Deletable reports whether a deleted pod may leave the API server: its status is
// terminal, and it has no process, network or volume. As with the kubelet, the removal
// of what it leaves in the runtime holds nobody up. Whether the API server has taken that
// status, or never will, is for the publisher to say.
func (p *Pod) Deletable() bool {
	return p.state >= StateEnded && p.deleted() && p.volumesReleased && p.allStopped() && p.statusCache.status != nil && podspec.Terminal(p.statusCache.status.Phase)
}

// allStopped reports whether no process of the pod is left, and none can appear.
func (p *Pod) allStopped() bool {
	return !p.anyRun(mayBeAlive) && p.sandboxes.allAtLeast(sandboxStopped) && !p.sandboxes.mayAppear &&
		!p.calls.busy(verbRunSandbox, verbCreate, verbStart)
}

// allRemoved reports whether the runtime holds nothing of the pod.
func (p *Pod) allRemoved() bool {
	return p.sandboxes.allAtLeast(sandboxRemoved) && !p.anyRun(func(_ *container, r *run) bool { return !r.removed || r.mustRemove })
}

// idle reports whether no call is in flight but the one that erases the record.
func (p *Pod) idle() bool {
	return !slices.ContainsFunc(p.calls.inFlight, func(c *call) bool { return c.key.verb != verbErase })
}

func (p *Pod) removeRemains() {
	for _, s := range p.sandboxes.all {
		if s.stage == sandboxStopped {
			p.ensureCall(RemoveSandbox{Attempt: s.attempt})
		}
	}
	if !p.sandboxes.allAtLeast(sandboxRemoved) {
		return
	}
	for c, r := range p.runs {
		if r.ended() && !r.removed {
			p.ensureCall(Remove{c.id(r)})
		}
	}
	if p.allRemoved() && p.volumesReleased && !p.calls.busy(verbMount, verbMountImage, verbRefresh, verbResize) {
		p.ensureCall(RemovePod{})
	}
}

func (p *Pod) handleRelease(err error) error {
	if err != nil {
		p.warn(nil, "FailedUnmount", "Failed to release the pod's volumes and resources: %v", err)
		p.requestInspection()
		return err
	}
	p.volumesReleased = true
	return nil
}

func (p *Pod) handleRemovePod(err error) error {
	if err != nil {
		p.warn(nil, "FailedKillPod", "Failed to remove what is left of the pod: %v", err)
		p.requestInspection()
		return err
	}
	if p.state == StateRemoving && p.allRemoved() {
		p.emit(TornDown)
		p.become(StateRemoved)
	}
	return nil
}

func (p *Pod) handleErase(err error) error {
	if err == nil {
		p.emit(Forgotten)
		p.become(StateForgotten)
	}
	return err
}
