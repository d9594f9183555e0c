package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// tearDown takes a pod from StateStopping to StateRemoving, and issues the calls that remove it.
// Their results make the last two transitions, in handleRemovePod and handleErase. One step may
// pass through several states.
func (p *Pod) tearDown() {
	if p.state == StateStopping && p.allStopped() {
		p.finishStopping()
	}
	if p.state == StateEnded && p.mayRemove() {
		p.become(StateRemoving)
	}
	if p.state == StateRemoved && !p.allRemoved() {
		// A call that timed out has made a sandbox or a container after all.
		p.become(StateRemoving)
	}
	if p.stopped() && p.state <= StateRemoving {
		p.releaseVolumes()
	}
	p.reportStorageFreed()
	if p.state == StateRemoving {
		p.removeEverything()
	}
	if p.state == StateRemoved && p.Gone && p.idle() {
		p.ensureCall(Erase{})
	}
}

// finishStopping ends a pod that has no process left. Only its phase waits for a DRA driver: its
// resources and volumes are given up at once.
func (p *Pod) finishStopping() {
	if !p.resourcesFreed {
		p.resourcesFreed = true
		p.emit(ResourcesFreed)
	}
	if released := p.releaseClaims(); !released {
		return
	}
	p.Ended = true
	p.saveBeforeStatusUnlessFromAPI()
	p.become(StateEnded)
}

// stopped reports whether the pod's last process has gone.
func (p *Pod) stopped() bool { return p.resourcesFreed || p.state >= StateEnded }

// mayRemove reports whether the containers of a pod that has ended may be removed. Those of a
// pod from the API server stay until the server has its terminal phase, or has dropped it.
// Otherwise a kubelet that took over the node would find no containers, and run the pod again.
func (p *Pod) mayRemove() bool {
	if !p.deleted() {
		return false
	}
	return p.Gone || !p.fromAPI() || p.terminalInAPI()
}

func (p *Pod) releaseVolumes() {
	if !p.volumesReleased && p.allStopped() {
		p.ensureCall(Release{})
	}
}

// reportStorageFreed sends [StorageFreed], once.
func (p *Pod) reportStorageFreed() {
	if p.storageFreed || !p.volumesReleased {
		return
	}
	if p.evicted() && !p.allRemoved() {
		return // Its containers may be what fills the disk.
	}
	p.storageFreed = true
	p.emit(StorageFreed)
}

func (p *Pod) evicted() bool {
	return p.Ending.Cause == CauseEvicted || p.Ending.Cause == CauseOverLimit
}

// Deletable reports whether the pod's object may now be deleted from the API server: the pod
// is deleted, its status is terminal, and it has no process, network or volume. As with the
// kubelet, that does not wait for exited containers to be removed. Package statussync makes
// the request, after it has written the terminal status or the server has refused that.
func (p *Pod) Deletable() bool {
	if p.state < StateEnded || !p.deleted() {
		return false
	}
	if !p.volumesReleased || !p.allStopped() {
		return false
	}
	status := p.Status()
	return status != nil && podspec.Terminal(status.Phase)
}

// allStopped reports whether no process of the pod is left, and none can appear.
func (p *Pod) allStopped() bool {
	if p.startInFlight() || p.sandboxes.mayAppear {
		return false
	}
	return !p.anyRunMayBeAlive() && p.sandboxes.allAtLeast(sandboxStopped)
}

// startInFlight reports whether a call in flight could give the pod a new sandbox, container or process.
func (p *Pod) startInFlight() bool { return p.calls.busy(verbRunSandbox, verbCreate, verbStart) }

// allRemoved reports whether the runtime has no sandbox or container of the pod.
func (p *Pod) allRemoved() bool {
	return p.sandboxes.allAtLeast(sandboxRemoved) && !p.anyRun(func(_ *container, r *run) bool { return !r.removed || r.mustRemove })
}

// idle reports whether no call is in flight but the one that erases the record.
func (p *Pod) idle() bool {
	return !slices.ContainsFunc(p.calls.inFlight, func(c *call) bool { return c.key.verb != verbErase })
}

// removeEverything removes the sandboxes with their containers, then any container that is
// left, and then the pod's files.
func (p *Pod) removeEverything() {
	p.removeStoppedSandboxes()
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

func (p *Pod) removeStoppedSandboxes() {
	for _, s := range p.sandboxes.all {
		if s.stage == sandboxStopped {
			p.ensureCall(RemoveSandbox{Attempt: s.attempt})
		}
	}
}

func (p *Pod) handleRelease(err error) error {
	if backend.ReasonOf(err) == ReasonVolumePending {
		return err
	}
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
	if err != nil {
		return err
	}
	p.emit(Forgotten)
	p.become(StateForgotten)
	return nil
}
