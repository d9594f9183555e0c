package lifecycle

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// role is the part that a container plays in its pod.
type role int

const (
	// roleNotInSpec is for a container that the runtime or the record has, and the spec does not.
	roleNotInSpec role = iota
	roleInit
	roleSidecar
	roleRegular
	roleEphemeral
)

// container is one container of the spec, with its recent runs.
type container struct {
	name string
	role role
	// spec has only a name if the role is roleNotInSpec.
	spec *v1.Container
	// hash is that of the spec. A run with another hash was made from an older image.
	hash string
	// target names the container whose processes an ephemeral one shares.
	target string
	Delays
	image image
	// interruptions is the back-off after starts that the runtime gave up.
	interruptions BackOff
	// preStarted counts the container's resources whose plugins are ready for its next run.
	preStarted int
	// runs are in the order of their attempts.
	runs []*run
}

// run is one instance of a container in the runtime. Each restart makes a new run, with the
// next attempt number. The embedded [Run] is the part that is saved to disk.
type run struct {
	Run
	// knownAsOf is the last call that was issued before the run was added, ended or removed.
	// Only an inspection issued after that call can contradict the change.
	knownAsOf CallID
	// removed is set while the runtime does not have the run.
	removed bool
	// missingSince is when it was found to be removed, with no exit seen.
	missingSince Instant
	// unknownSince is since when the runtime has not known whether it is alive.
	unknownSince Instant
	// mustRemove is set when the runtime has a container with this name and attempt that
	// could still start, and must not. Only removing it rules that out.
	mustRemove bool
	// provisional marks a presumed exit that no status has shown yet, so a real one may replace it.
	provisional bool
	// inspectAfter, if not zero, delays the start until an inspection issued after that call.
	inspectAfter CallID
	// cpus are those that it is known to run on.
	cpus string
	// adopted marks a run that an earlier agent process created.
	adopted bool
	// endedInRecord marks a run that had ended when that process last wrote the record.
	endedInRecord bool
	// reusesAttempt marks a run that has the attempt number of an interrupted one.
	reusesAttempt bool
	// startDecided is set once this agent process has decided to start the run.
	startDecided bool
	// startRevision and stopRevision are the revisions of the record that must be on disk before
	// the run is started and stopped. They are zero if there is nothing to wait for.
	startRevision, stopRevision revision
	killRequest                 *killRequest
	probers                     probers
	// hookFailure is why a hook failed, with its output. That may contain a credential, so it
	// is never stored or published.
	hookFailure string
}

// syncContainers makes p.containers match the spec, in start order.
func (p *Pod) syncContainers() {
	var ordered []*container
	pod := &p.spec.Spec
	for i := range pod.InitContainers {
		spec, role := &pod.InitContainers[i], roleInit
		if podspec.IsSidecar(spec) {
			role = roleSidecar
		}
		ordered = append(ordered, p.syncContainer(spec, role))
	}
	for i := range pod.Containers {
		ordered = append(ordered, p.syncContainer(&pod.Containers[i], roleRegular))
	}
	for i := range pod.EphemeralContainers {
		spec := &pod.EphemeralContainers[i]
		c := p.syncContainer((*v1.Container)(&spec.EphemeralContainerCommon), roleEphemeral)
		c.target = spec.TargetContainerName
		ordered = append(ordered, c)
	}
	for _, c := range p.containers {
		if !slices.Contains(ordered, c) {
			c.role, c.spec = roleNotInSpec, &v1.Container{Name: c.name}
			ordered = append(ordered, c)
		}
	}
	p.containers = ordered
}

// syncContainer gives a container its newest spec. A new image or new resources may cure
// what made it fail, so they end its back-off.
func (p *Pod) syncContainer(spec *v1.Container, role role) *container {
	c := p.ensureContainer(spec.Name)
	if c.role == roleNotInSpec {
		c.spec, c.role, c.hash = spec, role, backend.Hash(spec)
		return c
	}
	if c.spec.Image != spec.Image {
		c.hash, c.image = backend.Hash(spec), image{}
		c.CrashBackOff, c.PullBackOff = BackOff{}, BackOff{}
		c.ImageFailure, c.StartFailure = Problem{}, Problem{}
	}
	if !sameResources(&c.spec.Resources, &spec.Resources) {
		c.CrashBackOff = BackOff{}
		p.noteNewResources(c)
	}
	c.spec, c.role = spec, role
	return c
}

// container returns the container with a name, or nil.
func (p *Pod) container(name string) *container {
	if i := slices.IndexFunc(p.containers, func(c *container) bool { return c.name == name }); i >= 0 {
		return p.containers[i]
	}
	return nil
}

// containersAfter returns the containers that follow c in start order.
func (p *Pod) containersAfter(c *container) []*container {
	return p.containers[slices.Index(p.containers, c)+1:]
}

// runs visits every run, in the order of the containers and then of attempts.
func (p *Pod) runs(yield func(*container, *run) bool) {
	for _, c := range p.containers {
		for _, r := range c.runs {
			if !yield(c, r) {
				return
			}
		}
	}
}

func (p *Pod) anyRun(test func(*container, *run) bool) bool {
	for c, r := range p.runs {
		if test(c, r) {
			return true
		}
	}
	return false
}

func (p *Pod) anyRunMayBeAlive() bool {
	return p.anyRun(func(_ *container, r *run) bool { return r.mayBeAlive() })
}

func (p *Pod) ensureContainer(name string) *container {
	c := p.container(name)
	if c == nil {
		c = &container{name: name, spec: &v1.Container{Name: name}}
		p.containers = append(p.containers, c)
	}
	return c
}

// findRun returns a run and its container. Either may be nil.
func (p *Pod) findRun(id RunID) (*container, *run) {
	c := p.container(id.Name)
	if c == nil {
		return nil, nil
	}
	return c, c.run(id.Attempt)
}

func (c *container) run(attempt uint32) *run {
	if i, ok := c.index(attempt); ok {
		return c.runs[i]
	}
	return nil
}

func (c *container) index(attempt uint32) (int, bool) {
	return slices.BinarySearchFunc(c.runs, attempt, func(r *run, a uint32) int { return cmp.Compare(r.Attempt, a) })
}

// put adds a run, in place of any with the same attempt.
func (c *container) put(r *run) *run {
	if i, ok := c.index(r.Attempt); ok {
		c.runs[i] = r
	} else {
		c.runs = slices.Insert(c.runs, i, r)
	}
	return r
}

// newest returns the run with the highest attempt, or nil. It may not have started.
func (c *container) newest() *run {
	if len(c.runs) == 0 {
		return nil
	}
	return c.runs[len(c.runs)-1]
}

// lastTwo returns the newest runs that pass a test. Either may be nil.
func (c *container) lastTwo(test func(*run) bool) (last, previous *run) {
	for _, r := range c.runs {
		if test(r) {
			last, previous = r, last
		}
	}
	return last, previous
}

// lastRan returns the newest run that has started, or nil. It may still be running.
func (c *container) lastRan() *run {
	last, _ := c.lastTwo((*run).ran)
	return last
}

func (c *container) id(r *run) RunID { return RunID{Name: c.name, Attempt: r.Attempt} }

func (c *container) initOrSidecar() bool { return c.role == roleInit || c.role == roleSidecar }

// longRunning reports whether the container is a regular one or a sidecar. Those are the
// ones that count for the pod's readiness.
func (c *container) longRunning() bool { return c.role == roleRegular || c.role == roleSidecar }

// startsInOrder reports whether the container has a place in the pod's start order: it is
// in the spec, and is not ephemeral.
func (c *container) startsInOrder() bool { return c.initOrSidecar() || c.role == roleRegular }

func (c *container) fieldPath() string {
	list := "containers"
	if c.initOrSidecar() {
		list = "initContainers"
	} else if c.role == roleEphemeral {
		list = "ephemeralContainers"
	}
	return "spec." + list + "{" + c.name + "}"
}

// ran reports whether the run's command is known or presumed to have started.
func (r *run) ran() bool { return r.Stage >= StageRunning && r.Outcome.Basis != NeverRan }

func (r *run) ended() bool { return r.Stage == StageEnded }

// mayBeAlive reports whether the run has a process or could still get one. While it may, the
// container is not restarted and the pod gets no terminal phase.
func (r *run) mayBeAlive() bool { return !r.ended() || r.mustRemove }

// present reports whether the runtime has the run, and it has not ended.
func (r *run) present() bool { return !r.ended() && !r.removed }

func (r *run) running() bool { return r.Stage == StageRunning && !r.removed }

// stopRequested reports whether it has been decided to stop the run. It stays true afterwards.
func (r *run) stopRequested() bool { return r.Stop.Cause != "" }

// stateUnknown reports whether the runtime cannot say if the run is alive.
func (r *run) stateUnknown() bool { return r.unknownSince != 0 }

// startable reports whether the run has been created and is still to be started.
func (r *run) startable() bool {
	return r.Stage < StageRunning && !r.removed && !r.stopRequested() && !r.stateUnknown()
}

// hasFinalOutcome reports whether the run has ended with an outcome that nothing may replace.
func (r *run) hasFinalOutcome() bool { return r.ended() && !r.provisional }
