package lifecycle

import (
	"cmp"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

var errNoContainer = errors.New("the runtime reported success, but not the container that was asked for")

// setStartFailure sets the reason and message of the container's waiting state.
func (c *container) setStartFailure(reason, message string) {
	c.StartFailure = Problem{Reason: reason, Message: clip(message, maxDetail)}
}

// reportObstacle is for a cause that each step finds anew, and so warns of it only once.
func (p *Pod) reportObstacle(c *container, reason, message string) {
	if c.StartFailure.Message != message {
		c.setStartFailure(reason, message)
		p.warn(c, "Failed", "Error: %s", message)
	}
}

// containerFrom returns the container that a call was about, or the call's error.
func containerFrom(id RunID, res Result) (backend.Container, error) {
	if res.Err != nil {
		return backend.Container{}, res.Err
	}
	if i := slices.IndexFunc(res.Found.Containers, id.is); i >= 0 {
		return res.Found.Containers[i], nil
	}
	return backend.Container{}, errNoContainer
}

func (p *Pod) handleCreate(a Create, res Result) error {
	c, r := p.findRun(a.RunID)
	if c == nil {
		return nil
	}
	found, err := containerFrom(a.RunID, res)
	if err != nil {
		p.noteFailedCreate(c, err)
		return err
	}
	replacesInterrupted := r != nil && r.Outcome.Interrupted && r.ID != found.ID
	if r == nil || replacesInterrupted {
		r = p.addRun(c, found)
		r.Resources, r.PodResources = a.Resources, a.PodResources
	}
	// After a failure the runtime may have returned what an earlier call made, with other CPUs.
	if r.ID == found.ID && r.Stage == StageCreated && !r.adopted && p.calls.failure(a.key()) == nil {
		r.cpus = a.CPUs
	}
	if r.ID == found.ID {
		p.observe(c, r, found)
	}
	if found.State == backend.Unknown {
		r.Stage = max(r.Stage, StageStarting)
		p.requestInspection()
	}
	if p.mayFollowOOMKill(c) {
		r.inspectAfter = p.calls.last
		p.requestInspection()
	}
	// The next run checks the image again, as its pull policy may require.
	c.image, c.StartFailure = image{}, Problem{}
	p.emitNormal(c, "Created", "Container created")
	return nil
}

func (p *Pod) noteFailedCreate(c *container, err error) {
	c.setStartFailure(cmp.Or(backend.ReasonOf(err), "CreateContainerError"), err.Error())
	p.warn(c, "Failed", "Error: %v", err)
	if isAbsent(err) {
		// Either the image or the sandbox has gone.
		c.image = image{}
		p.requestInspection()
	}
	if backend.ClassOf(err) == backend.ErrUnknown {
		// The container may have been created all the same.
		p.requestInspection()
	}
}

// mayFollowOOMKill reports whether a container comes right after an init container with a
// memory limit. The runtime may still change that one's reason to OOMKilled, with no event.
func (p *Pod) mayFollowOOMKill(c *container) bool {
	i := slices.Index(p.containers, c)
	if i < 1 || p.containers[i-1].role != roleInit {
		return false
	}
	before := p.containers[i-1]
	own, shared := limitOf(&before.spec.Resources, v1.ResourceMemory), limitOf(p.spec.Spec.Resources, v1.ResourceMemory)
	if own.IsZero() && shared.IsZero() {
		return false
	}
	r := before.lastRan()
	return r != nil && !r.removed && !p.hasSuccessor(before, r)
}

func (p *Pod) handleStart(a Start, res Result) error {
	c, r := p.findRun(a.RunID)
	if r == nil {
		return nil
	}
	found, err := containerFrom(a.RunID, res)
	if err == nil && r.ID == found.ID {
		p.observe(c, r, found)
	}
	if r.Stage >= StageRunning {
		return nil // It has started, whether this result or an earlier event said so.
	}
	p.requestInspection()
	if isAbsent(err) {
		p.markRemoved(r)
		return nil
	}
	if err == nil {
		err = errNoContainer
	}
	c.setStartFailure(cmp.Or(backend.ReasonOf(err), "RunContainerError"), err.Error())
	p.warn(c, "Failed", "Error: %v", err)
	return err
}
