package lifecycle

import (
	"cmp"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

var errNoContainer = errors.New("the runtime reported success, but not the container that was asked for")

// startContainers starts what is next in Kubernetes' order: init containers and sidecars
// one by one, then the first starts of the others, each after the previous
// postStart hook. The volumes, the sandbox and the first images overlap.
func (p *Pod) startContainers() {
	p.mountVolumes()
	if p.sandboxes.current() == nil {
		p.runSandbox()
	}
	if p.restartingAll() {
		return
	}
	sandbox := p.wantedSandbox()
	reached := p.furthestStarted(sandbox)
	initializing, inTurn := false, true
	for i, c := range p.containers {
		switch {
		case c.role == roleNotInSpec:
		case c.role == roleEphemeral:
			p.advanceContainer(c, true)
		case initializing:
		case c.role == roleRegular:
			p.advanceContainer(c, inTurn || c.ranIn(sandbox))
			inTurn = inTurn && !p.blocksLaterStarts(c, sandbox)
		case c.role == roleSidecar:
			p.advanceContainer(c, true)
			initializing = i >= reached && !p.initDoneIn(c, sandbox)
		case i >= reached && !p.initDoneIn(c, sandbox):
			p.advanceContainer(c, true)
			initializing = true
		}
	}
}

// furthestStarted returns the index of the last container that has run in a sandbox, or
// -1. Each init container before it has completed there, whatever is left of it.
func (p *Pod) furthestStarted(sandbox uint32) int {
	for i, c := range slices.Backward(p.containers) {
		if c.role != roleNotInSpec && c.role != roleEphemeral && c.ranIn(sandbox) {
			return i
		}
	}
	return -1
}

func (c *container) ranIn(sandbox uint32) bool {
	r := c.lastRan()
	return r != nil && r.Sandbox == sandbox && !r.BeforeRestartAll
}

// initDoneIn reports whether an init container or a sidecar lets the next one start.
func (p *Pod) initDoneIn(c *container, sandbox uint32) bool {
	if !c.ranIn(sandbox) {
		return false
	}
	r := c.lastRan()
	if c.role == roleSidecar {
		return r.running() && r.Started
	}
	return r.ended() && p.succeeded(c, r) && !r.replaced() && c.newest().Stage != StageStarting
}

// blocksLaterStarts reports whether the first starts of later containers wait for this
// one. As with the kubelet, they do not once it has failed.
func (p *Pod) blocksLaterStarts(c *container, sandbox uint32) bool {
	if c.ranIn(sandbox) {
		r, previous := c.lastTwo((*run).ran)
		first := previous == nil || previous.Sandbox != sandbox || previous.BeforeRestartAll
		return first && r.running() && !r.PostStartDone && !r.stopping()
	}
	return p.needsStart(c) && c.CrashBackOff.Until <= p.now.Mono && c.ImageFailure == Problem{} && c.StartFailure == Problem{}
}

// needsStart reports whether a container is to be started, now or later.
func (p *Pod) needsStart(c *container) bool {
	r := c.lastRan()
	switch {
	case r == nil:
		return true
	case !r.ended():
		return false
	case c.role == roleInit && p.succeeded(c, r):
		sandbox := p.newestSandbox()
		return !c.ranIn(sandbox) && slices.Index(p.containers, c) > p.furthestStarted(sandbox) || p.decideRestart(c, r) != noRestart
	}
	return p.decideRestart(c, r) != noRestart
}

// advanceContainer takes a container one step towards running. Out of turn, that is no
// further than its image.
func (p *Pod) advanceContainer(c *container, inTurn bool) {
	inTurn = inTurn && p.volumesReady() && p.sandboxes.current() != nil
	if r := c.newest(); r != nil && !r.ended() {
		if inTurn && r.Stage < StageRunning && !r.removed && !r.stopping() && r.unknownSince == 0 {
			p.startRun(c, r)
		}
		return
	}
	// A failed create may send the container back for its image, and its wait must last.
	p.keepFailure(Create{RunID: RunID{Name: c.name, Attempt: c.nextAttempt()}}.key())
	if !p.needsStart(c) || !p.due(c.CrashBackOff.Until) || !p.ensureImage(c) {
		return
	}
	if !inTurn || p.awaitsResize() || slices.ContainsFunc(c.runs, (*run).mayBeAlive) {
		return
	}
	if p.clearingInterrupted(c) || !p.due(c.interruptions.Until) {
		return
	}
	if mounted := p.mountImageVolumesOf(c); !mounted {
		return
	}
	if p.lacksHostIP(c) {
		p.reportNoHostIP(c)
		return
	}
	create := Create{
		RunID:   RunID{Name: c.name, Attempt: c.nextAttempt()},
		Sandbox: p.wantedSandbox(), IPs: podspec.PodIPs(p.podIPs(), p.config.PreferIPv6), HostIPs: p.node.IPs,
		Image: c.image.found, Resources: &c.spec.Resources, PodResources: p.spec.Spec.Resources,
	}
	if target := p.container(c.target); target != nil {
		r := target.newest()
		if r == nil || !r.running() {
			p.failStart(c, "CreateContainerConfigError", "the target container "+c.target+" is not running")
			return
		}
		create.Target = new(target.id(r))
	}
	p.ensureCall(create)
}

// nextAttempt gives the number of a start that was interrupted to the next one, so that
// it does not count as a restart.
func (c *container) nextAttempt() uint32 {
	switch r := c.newest(); {
	case r == nil:
		return 0
	case r.Outcome.Interrupted:
		return r.Attempt
	default:
		return r.Attempt + 1
	}
}

// runsOnce reports whether a container whose exit is lost must not run again.
func (p *Pod) runsOnce(c *container) bool {
	return p.policyAfterExit(c, codeKilled, false) == noRestart
}

func (p *Pod) startRun(c *container, r *run) {
	if slices.ContainsFunc(c.runs, func(other *run) bool { return other != r && other.mayBeAlive() }) {
		return
	}
	if r.startRevision == 0 && (p.saveFailing() || p.inspections.last <= r.inspectAfter) {
		return
	}
	r.Stage = StageStarting
	if r.startRevision == 0 {
		r.startRevision = max(p.saves.latest, 1)
		if p.runsOnce(c) {
			r.startRevision = p.saveSoon()
		}
	}
	if !p.runsOnce(c) || p.saves.stored >= r.startRevision {
		p.ensureCall(Start{c.id(r)})
	}
}

func (p *Pod) failStart(c *container, reason, message string) {
	c.StartFailure = Problem{Reason: reason, Message: clip(message, maxDetail)}
}

// containerFrom picks a run out of a call's result.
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
		p.failStart(c, cmp.Or(backend.ReasonOf(err), "CreateContainerError"), err.Error())
		p.warn(c, "Failed", "Error: %v", err)
		if class := backend.ClassOf(err); class == backend.ErrAbsent || class == backend.ErrUnknown {
			p.requestInspection()
		}
		if backend.ClassOf(err) == backend.ErrAbsent {
			c.image = image{}
		}
		return err
	}
	if r == nil || r.Outcome.Interrupted && r.ID != found.ID {
		r = p.addRun(c, found)
		r.Resources, r.PodResources = a.Resources, a.PodResources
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
	c.image, c.StartFailure = image{}, Problem{}
	p.emitNormal(c, "Created", "Container created")
	return nil
}

// mayFollowOOMKill reports whether a container is next after an init container with a
// memory limit, whose success the runtime could yet turn into an OOM kill with no event.
func (p *Pod) mayFollowOOMKill(c *container) bool {
	i := slices.Index(p.containers, c)
	if i < 1 || p.containers[i-1].role != roleInit {
		return false
	}
	before := p.containers[i-1]
	own, shared := limitOf(&before.spec.Resources, v1.ResourceMemory), limitOf(p.spec.Spec.Resources, v1.ResourceMemory)
	r := before.lastRan()
	return (!own.IsZero() || !shared.IsZero()) && r != nil && !r.removed && !p.hasSuccessor(before, r)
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
	switch {
	case r.Stage >= StageRunning:
		return nil
	case err == nil:
		err = errNoContainer
	case backend.ClassOf(err) == backend.ErrAbsent:
		p.markRemoved(r)
		p.requestInspection()
		return nil
	}
	p.failStart(c, cmp.Or(backend.ReasonOf(err), "RunContainerError"), err.Error())
	p.warn(c, "Failed", "Error: %v", err)
	p.requestInspection()
	return err
}
