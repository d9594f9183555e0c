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

// advance starts what is next in Kubernetes' order: init containers and sidecars
// one by one, then the first starts of the others, each after the previous
// postStart hook. The volumes, the sandbox and the first images overlap.
func (p *Pod) advance() {
	if !p.mounted {
		p.want(Mount{})
	}
	if p.sandboxes.current() == nil {
		p.runSandbox()
	}
	if p.restartingAll() {
		return
	}
	sandbox := p.wantedSandbox()
	reached := p.reached(sandbox)
	initializing, inTurn := false, true
	for i, c := range p.containers {
		switch {
		case c.role == stray:
		case c.role == ephemeral:
			p.launch(c, true)
		case initializing:
		case c.role == regular:
			p.launch(c, inTurn || c.ranIn(sandbox))
			inTurn = inTurn && !p.holdsTurn(c, sandbox)
		case c.role == sidecar:
			p.launch(c, true)
			initializing = i >= reached && !p.passedIn(c, sandbox)
		case i >= reached && !p.passedIn(c, sandbox):
			p.launch(c, true)
			initializing = true
		}
	}
}

// reached returns the index of the last container that has run in a sandbox, or
// -1. Each init container before it has completed there, whatever is left of it.
func (p *Pod) reached(sandbox uint32) int {
	for i, c := range slices.Backward(p.containers) {
		if c.role != stray && c.role != ephemeral && c.ranIn(sandbox) {
			return i
		}
	}
	return -1
}

func (c *container) ranIn(sandbox uint32) bool {
	r := c.lastRan()
	return r != nil && r.Sandbox == sandbox && !r.Retired
}

// passedIn reports whether an init container or a sidecar lets the next one start.
func (p *Pod) passedIn(c *container, sandbox uint32) bool {
	if !c.ranIn(sandbox) {
		return false
	}
	r := c.lastRan()
	if c.role == sidecar {
		return r.running() && r.Started
	}
	return r.ended() && p.succeeded(c, r) && !r.replaced() && c.newest().Stage != StageStarting
}

// holdsTurn reports whether the first starts of later containers wait for this
// one. As with the kubelet, they do not once it has failed.
func (p *Pod) holdsTurn(c *container, sandbox uint32) bool {
	if c.ranIn(sandbox) {
		r, previous := c.lastTwo((*run).ran)
		first := previous == nil || previous.Sandbox != sandbox || previous.Retired
		return first && r.running() && !r.Hooked && !r.stopping()
	}
	return p.owed(c) && c.Crash.Until <= p.now.Mono && c.ImageFailure == Problem{} && c.StartFailure == Problem{}
}

// owed reports whether a container is to be started, now or later.
func (p *Pod) owed(c *container) bool {
	r := c.lastRan()
	switch {
	case r == nil:
		return true
	case !r.ended():
		return false
	case c.role == initial && p.succeeded(c, r):
		sandbox := p.newestSandbox()
		return !c.ranIn(sandbox) && slices.Index(p.containers, c) > p.reached(sandbox) || p.sequel(c, r) != stay
	}
	return p.sequel(c, r) != stay
}

// launch takes a container one step towards running. Out of turn, that is no
// further than its image.
func (p *Pod) launch(c *container, inTurn bool) {
	inTurn = inTurn && p.mounted && p.sandboxes.current() != nil
	if r := c.newest(); r != nil && !r.ended() {
		if inTurn && r.Stage < StageRunning && !r.removed && !r.stopping() && r.unknown == 0 {
			p.start(c, r)
		}
		return
	}
	// A failed create may send the container back for its image, and its wait must last.
	p.remember(Create{RunID: RunID{Name: c.name, Attempt: c.nextAttempt()}}.key())
	if !p.owed(c) || !p.due(c.Crash.Until) || !p.haveImage(c) {
		return
	}
	if !inTurn || p.awaitsResize() || slices.ContainsFunc(c.runs, (*run).open) {
		return
	}
	if p.clearingInterrupted(c) || !p.due(c.interruptions.Until) {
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
	p.want(create)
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
func (p *Pod) runsOnce(c *container) bool { return p.policy(c, codeKilled, false) == stay }

func (p *Pod) start(c *container, r *run) {
	if slices.ContainsFunc(c.runs, func(other *run) bool { return other != r && other.open() }) {
		return
	}
	if r.marked == 0 && (p.saveFailing() || p.looks.last <= r.startsAfter) {
		return
	}
	r.Stage = StageStarting
	if r.marked == 0 {
		r.marked = max(p.saves.latest, 1)
		if p.runsOnce(c) {
			r.marked = p.saveSoon()
		}
	}
	if !p.runsOnce(c) || p.saves.stored >= r.marked {
		p.want(Start{c.id(r)})
	}
}

func (p *Pod) failStart(c *container, reason, message string) {
	c.StartFailure = Problem{Reason: reason, Message: clip(message, maxDetail)}
}

func (p *Pod) mountEnded(err error) error {
	if err != nil {
		p.warn(nil, "FailedMount", "%v", err)
		return err
	}
	p.mounted, p.view.stale = true, true
	return nil
}

// returned picks a run out of a call's result.
func returned(id RunID, res Result) (backend.Container, error) {
	if res.Err != nil {
		return backend.Container{}, res.Err
	}
	if i := slices.IndexFunc(res.Found.Containers, id.is); i >= 0 {
		return res.Found.Containers[i], nil
	}
	return backend.Container{}, errNoContainer
}

func (p *Pod) created(a Create, res Result) error {
	c, r := p.find(a.RunID)
	if c == nil {
		return nil
	}
	found, err := returned(a.RunID, res)
	if err != nil {
		p.failStart(c, cmp.Or(backend.ReasonOf(err), "CreateContainerError"), err.Error())
		p.warn(c, "Failed", "Error: %v", err)
		if class := backend.ClassOf(err); class == backend.ErrAbsent || class == backend.ErrUnknown {
			p.doubt()
		}
		if backend.ClassOf(err) == backend.ErrAbsent {
			c.image = image{}
		}
		return err
	}
	if r == nil || r.Outcome.Interrupted && r.ID != found.ID {
		r = p.discover(c, found)
		r.Resources, r.PodResources = a.Resources, a.PodResources
	}
	if r.ID == found.ID {
		p.observe(c, r, found)
	}
	if found.State == backend.Unknown {
		r.Stage = max(r.Stage, StageStarting)
		p.doubt()
	}
	if p.mayFollowOOMKill(c) {
		r.startsAfter = p.calls.last
		p.doubt()
	}
	c.image, c.StartFailure = image{}, Problem{}
	p.inform(c, "Created", "Container created")
	return nil
}

// mayFollowOOMKill reports whether a container is next after an init container with a
// memory limit, whose success the runtime could yet turn into an OOM kill with no event.
func (p *Pod) mayFollowOOMKill(c *container) bool {
	i := slices.Index(p.containers, c)
	if i < 1 || p.containers[i-1].role != initial {
		return false
	}
	before := p.containers[i-1]
	own, shared := limitOf(&before.spec.Resources, v1.ResourceMemory), limitOf(p.spec.Spec.Resources, v1.ResourceMemory)
	r := before.lastRan()
	return (!own.IsZero() || !shared.IsZero()) && r != nil && !r.removed && !p.hasSuccessor(before, r)
}

func (p *Pod) started(a Start, res Result) error {
	c, r := p.find(a.RunID)
	if r == nil {
		return nil
	}
	found, err := returned(a.RunID, res)
	if err == nil && r.ID == found.ID {
		p.observe(c, r, found)
	}
	switch {
	case r.Stage >= StageRunning:
		return nil
	case err == nil:
		err = errNoContainer
	case backend.ClassOf(err) == backend.ErrAbsent:
		p.vanish(r)
		p.doubt()
		return nil
	}
	p.failStart(c, cmp.Or(backend.ReasonOf(err), "RunContainerError"), err.Error())
	p.warn(c, "Failed", "Error: %v", err)
	p.doubt()
	return err
}
