package lifecycle

import (
	"cmp"

	"github.com/keelet/keelet/internal/core/placement"
)

// grantState is what this agent process knows of the pod's [placement.Grant].
type grantState struct {
	// pending is set while the ledger has yet to say whether the grant stands.
	pending Problem
	// checkpointed is the grant that the node's checkpoints are known to have.
	checkpointed *placement.Grant
	// revision is that of the record with the pod's grant and claims.
	revision revision
	// sharedCPUs is for the containers that have none of their own. It is empty if they may use all.
	sharedCPUs string
}

func (p *Pod) setGrant(in Granted) {
	if in.Pending.Reason != "" && in.Pending != p.grant.pending {
		p.warn(nil, in.Pending.Reason, "%s", in.Pending.Message)
	}
	if in.Grant != p.Grant || in.Withdrawn != p.Withdrawn {
		p.grant.revision = p.requestSave()
	}
	p.Grant, p.Withdrawn, p.grant.pending = in.Grant, in.Withdrawn, in.Pending
	p.statusCache.needsRebuild = true
}

// resourcesReady reports whether the pod has the devices, CPUs, memory and claims that a new
// sandbox or container needs. A network plugin may ask for them as it sets the sandbox up.
// The record must have them too, since it stands in for a damaged checkpoint.
func (p *Pod) resourcesReady() bool {
	granted := p.grant.pending == Problem{} && (p.Grant == nil || p.Grant == p.grant.checkpointed)
	return granted && p.claimsReady() && p.awaitSaved(p.grant.revision)
}

// prepareGrant tells the plugins of their devices, and then writes the node's checkpoints. The
// calls go one by one in start order, as the kubelet's do, since some plugins rely on that.
func (p *Pod) prepareGrant() {
	if p.grant.pending != (Problem{}) || p.Grant == nil || p.Grant == p.grant.checkpointed {
		return
	}
	for container, devices := range p.Grant.AllDevices {
		if devices.Allocation == nil {
			p.ensureCall(Allocate{Container: container, Devices: devices})
			return
		}
	}
	p.ensureCall(Checkpoint{Grant: p.Grant})
}

func (p *Pod) handleAllocate(a Allocate, res Result) error {
	if res.Err != nil {
		p.warn(p.container(a.Container), "FailedAllocateDevices", "The device plugin of %s did not allocate: %v", a.Devices.Resource, res.Err)
		return res.Err
	}
	p.Grant = p.Grant.WithAllocation(a.Container, a.Devices.Resource, &res.Allocation)
	p.grant.revision = p.requestSave()
	return nil
}

func (p *Pod) handleCheckpoint(a Checkpoint, err error) error {
	if err != nil {
		p.warn(nil, "FailedRecord", "No container of this pod starts until its devices and CPUs can be recorded: %v", err)
		return err
	}
	p.grant.checkpointed = a.Grant
	return nil
}

// preStartDevices lets the plugins ready a container's devices for its next run, one by one. It
// reports whether all have.
func (p *Pod) preStartDevices(c *container) (done bool) {
	for i, devices := range p.Grant.Of(c.name).Devices {
		if i >= c.preStarted && !devices.Allocation.NoPreStart {
			p.ensureCall(PreStart{Container: c.name, Index: i, Devices: devices})
			return false
		}
	}
	return true
}

func (p *Pod) handlePreStart(a PreStart, err error) error {
	c := p.container(a.Container)
	if err != nil {
		c.setStartFailure("CreateContainerConfigError", "the device plugin of "+string(a.Devices.Resource)+" is not ready for the container: "+err.Error())
		p.warn(c, "Failed", "Error: %s", c.StartFailure.Message)
		return err
	}
	c.preStarted = a.Index + 1
	return nil
}

// cpusOf returns the CPUs that a container is to run on. They are empty if it may use all.
func (p *Pod) cpusOf(c *container) string { return cmp.Or(p.Grant.Of(c.name).CPUs, p.grant.sharedCPUs) }

// followSharedCPUs keeps the running containers that have no CPUs of their own on the shared ones,
// also while they stop. One that has yet to start waits, since a runtime may lose a change during the start.
func (p *Pod) followSharedCPUs() {
	if p.grant.sharedCPUs == "" {
		return
	}
	for c, r := range p.runs {
		if !r.running() || r.cpus == p.grant.sharedCPUs || p.Grant.Of(c.name).CPUs != "" {
			continue
		}
		if issued := p.ensureCall(SetCPUs{RunID: c.id(r), CPUs: p.grant.sharedCPUs}); issued {
			r.cpus = "" // A call that fails may have taken effect.
		}
	}
}

func (p *Pod) handleSetCPUs(a SetCPUs, err error) error {
	c, r := p.findRun(a.RunID)
	if r == nil {
		return nil
	}
	if err != nil {
		// The usual cause is that the container has just exited, so only a second failure is reported.
		if p.calls.failure(a.key()) != nil {
			p.warn(c, "FailedSetCPUs", "Failed to move the container to the shared CPUs: %v", err)
		}
		p.requestInspection()
		return err
	}
	r.cpus = a.CPUs
	return nil
}

// resourcesProblem returns what keeps the pod from its devices or claims, if that is worth showing.
func (p *Pod) resourcesProblem() Problem {
	if p.ending() {
		return Problem{} // It waits for neither any more, and the ledger no longer says what it would wait for.
	}
	if p.grant.pending.Reason != "" {
		return p.grant.pending
	}
	for _, f := range p.calls.failed {
		if f.key.verb == verbAllocate || f.key.verb == verbPrepareClaims {
			return Problem{Message: clip("waiting to "+f.key.task()+": "+f.err.Error(), maxDetail)}
		}
	}
	return Problem{}
}
