package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/internal/base/podspec"
)

// startContainers starts whatever is next in Kubernetes' order. The volumes, the sandbox
// and the first images are prepared at the same time. The sandbox waits for devices and claims.
func (p *Pod) startContainers() {
	p.mountVolumes()
	p.prepareGrant()
	p.prepareClaims()
	if p.sandboxes.current() == nil && p.resourcesReady() {
		p.runSandbox()
	}
	if !p.awaitRestartAll() {
		return
	}
	if done := p.startInitContainers(); done {
		p.startRegularContainers()
	}
	p.startEphemeralContainers()
}

// startInitContainers starts the init containers and sidecars one by one, and restarts the
// sidecars that have exited. It reports whether the regular containers may start.
func (p *Pod) startInitContainers() (done bool) {
	sandbox := p.sandboxAttemptForStart()
	furthest := p.furthestStarted(sandbox)
	for i, c := range p.containers {
		if !c.initOrSidecar() {
			continue
		}
		if i >= furthest && !p.initDoneIn(c, sandbox) {
			p.startContainer(c)
			return false
		}
		if c.role == roleSidecar {
			p.startContainer(c)
		}
	}
	return true
}

// startRegularContainers starts the regular containers. As with the kubelet, the first start
// of each waits for the postStart hook of the one before it. Restarts and image pulls do not.
func (p *Pod) startRegularContainers() {
	sandbox := p.sandboxAttemptForStart()
	blocked := false
	for _, c := range p.containers {
		if c.role != roleRegular {
			continue
		}
		if blocked && !c.ranIn(sandbox) {
			p.ensureImageForNextRun(c)
		} else {
			p.startContainer(c)
		}
		blocked = blocked || p.blocksLaterStarts(c, sandbox)
	}
}

func (p *Pod) startEphemeralContainers() {
	for _, c := range p.containers {
		if c.role == roleEphemeral {
			p.startContainer(c)
		}
	}
}

// startContainer issues the next call that a container needs in order to run: first for
// its image, then to create it, then to start it.
func (p *Pod) startContainer(c *container) {
	readyToCreate := p.ensureImageForNextRun(c)
	if !p.volumesReady() || p.sandboxes.current() == nil {
		return
	}
	if readyToCreate {
		p.createRun(c)
		return
	}
	// A run that is already created only needs its start.
	if r := c.newest(); r != nil && r.startable() {
		p.startRun(c, r)
	}
}

// ensureImageForNextRun gets the image for a container's next run, after its back-off. It reports
// whether the container needs a new run, and that can now be created.
func (p *Pod) ensureImageForNextRun(c *container) (readyToCreate bool) {
	if r := c.newest(); r != nil && !r.ended() {
		return false
	}
	// After a failed create the image may be fetched again. The create's back-off must outlast that.
	p.keepFailure(Create{RunID: c.nextRunID()}.key())
	if !p.needsStart(c) {
		return false
	}
	if !p.awaitTime(c.CrashBackOff.Until) {
		return false
	}
	return p.ensureImage(c)
}

// createRun asks the runtime to create a container's next run.
func (p *Pod) createRun(c *container) {
	if p.resizeBlocksCreate() || !p.resourcesReady() {
		return
	}
	if slices.ContainsFunc(c.runs, (*run).mayBeAlive) {
		return // Two runs of one container must never be alive together.
	}
	if p.nextAttemptInUse(c) {
		return
	}
	if !p.awaitTime(c.interruptions.Until) {
		return
	}
	if mounted := p.mountImageVolumesOf(c); !mounted {
		return
	}
	if p.lacksHostIP(c) {
		p.reportNoHostIP(c)
		return
	}
	if done := p.preStartDevices(c); !done {
		return
	}
	create := Create{
		RunID:        c.nextRunID(),
		Sandbox:      p.sandboxAttemptForStart(),
		IPs:          podspec.PodIPs(p.podIPs(), p.config.PreferIPv6),
		HostIPs:      p.node.IPs,
		Image:        c.image.found,
		Resources:    &c.spec.Resources,
		PodResources: p.spec.Spec.Resources,
		Grant:        p.Grant,
		CPUs:         p.cpusOf(c),
	}
	if target := p.container(c.target); target != nil {
		switch r := target.newest(); {
		case r == nil:
			p.reportObstacle(c, "CreateContainerConfigError", "the target container "+c.target+" has not been created")
			return
		case r.running():
			create.Target = new(target.id(r))
		case !p.sharesProcesses():
			p.reportObstacle(c, "CreateContainerError", "the target container "+c.target+" is not running")
			return
		}
	}
	p.ensureCall(create)
}

// sharesProcesses reports whether all containers are in one PID namespace, which outlasts each of them.
func (p *Pod) sharesProcesses() bool {
	spec := &p.spec.Spec
	return spec.HostPID || spec.ShareProcessNamespace != nil && *spec.ShareProcessNamespace
}

// startRun asks the runtime to start a run that has been created.
func (p *Pod) startRun(c *container, r *run) {
	if slices.ContainsFunc(c.runs, func(other *run) bool { return other != r && other.mayBeAlive() }) {
		return // Two runs of one container must never be alive together.
	}
	if !r.startDecided {
		if p.saveFailing() {
			return // A later agent process would not know of this start.
		}
		if r.inspectAfter != 0 && !p.inspectedSince(r.inspectAfter) {
			// handleCreate has asked for one more inspection, since the runtime can report
			// late that the init container before this one was OOM-killed.
			return
		}
		r.Stage, r.startDecided = StageStarting, true
		if p.mustNotRunTwice(c) || r.reusesAttempt {
			r.startRevision = p.requestSave()
		}
	}
	if p.saves.stored < r.startRevision {
		return // The start must be on disk first, or after a crash the container could run twice, or uncounted.
	}
	p.ensureCall(Start{c.id(r)})
}

// furthestStarted returns the index of the last container that has run in a sandbox, or -1.
// Each init container before it must have completed there, even if the runtime no longer has it.
func (p *Pod) furthestStarted(sandbox uint32) int {
	for i, c := range slices.Backward(p.containers) {
		if c.startsInOrder() && c.ranIn(sandbox) {
			return i
		}
	}
	return -1
}

// ranIn reports whether a container's last run was in a sandbox. A run from before a
// restart of all containers does not count.
func (c *container) ranIn(sandbox uint32) bool {
	r := c.lastRan()
	return r != nil && r.countsIn(sandbox)
}

func (r *run) countsIn(sandbox uint32) bool { return r.Sandbox == sandbox && !r.BeforeRestartAll }

// initDoneIn reports whether an init container has succeeded or a sidecar has started,
// so that the next container may start.
func (p *Pod) initDoneIn(c *container, sandbox uint32) bool {
	if !c.ranIn(sandbox) {
		return false
	}
	r := c.lastRan()
	if c.role == roleSidecar {
		return r.running() && r.StartupPassed
	}
	if r.stoppedForRestart() || c.newest().Stage == StageStarting {
		return false // It is about to run again.
	}
	return r.ended() && p.succeeded(c, r)
}

// blocksLaterStarts reports whether the first starts of later containers wait for this
// one. As with the kubelet, they do not once it has failed.
func (p *Pod) blocksLaterStarts(c *container, sandbox uint32) bool {
	if !c.ranIn(sandbox) {
		failed := c.ImageFailure != Problem{} || c.StartFailure != Problem{}
		return !failed && p.needsStart(c) && p.reached(c.CrashBackOff.Until)
	}
	r, previous := c.lastTwo((*run).ran)
	if previous != nil && previous.countsIn(sandbox) {
		return false // This is a restart.
	}
	return r.running() && !r.PostStartDone && !r.stopRequested()
}

// needsStart reports whether a container is to be started, now or later.
func (p *Pod) needsStart(c *container) bool {
	r := c.lastRan()
	if r == nil {
		return true
	}
	if !r.ended() {
		return false
	}
	if p.decideRestart(c, r) != noRestart {
		return true
	}
	if c.role != roleInit || !p.succeeded(c, r) {
		return false
	}
	// An init container that has succeeded runs again in each new sandbox.
	sandbox := p.newestSandboxAttempt()
	return !c.ranIn(sandbox) && slices.Index(p.containers, c) > p.furthestStarted(sandbox)
}

// nextRunID names a container's next run. The attempt number of an interrupted start is
// used again, so that it does not count as a restart.
func (c *container) nextRunID() RunID {
	r := c.newest()
	if r == nil {
		return RunID{Name: c.name}
	}
	if r.Outcome.Interrupted {
		return c.id(r)
	}
	return RunID{Name: c.name, Attempt: r.Attempt + 1}
}

// mustNotRunTwice reports whether a container must not run again if its exit is never seen.
func (p *Pod) mustNotRunTwice(c *container) bool {
	return p.policyAfterExit(c, codeKilled, false) == noRestart
}
