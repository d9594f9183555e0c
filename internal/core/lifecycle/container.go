package lifecycle

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// role is the part that a container plays in its pod.
type role int

const (
	// roleNotInSpec is found in the runtime or the record, and not in the spec.
	roleNotInSpec role = iota
	roleInit
	roleSidecar
	roleRegular
	roleEphemeral
)

type container struct {
	name string
	role role
	// spec is empty for a stray.
	spec *v1.Container
	hash string
	// target names the container whose processes an ephemeral one shares.
	target string
	Delays
	image image
	// interruptions spaces out starts that the runtime keeps giving up.
	interruptions BackOff
	// runs are in the order of their attempts.
	runs []*run
}

type run struct {
	Run
	// knownAsOf is the last call issued before the run came to be, ended or went. Only
	// a later look can contradict that.
	knownAsOf CallID
	// removed is set while the runtime does not hold the run.
	removed bool
	// missingSince is when it was found removed with no exit seen.
	missingSince Instant
	// unknownSince is since when the runtime has not known whether it is alive.
	unknownSince Instant
	// mustRemove is set when the runtime holds something under this run's key that
	// could yet run, and must not. Only a removal rules that out.
	mustRemove bool
	// provisional marks a presumed outcome that has not been shown yet.
	provisional bool
	// inspectAfter is a call that a look must follow before the run may start, or zero.
	inspectAfter CallID
	// adopted marks a run that an earlier agent process started.
	adopted bool
	// startRevision and stopStored are the revisions of the record that hold the start's
	// mark and the stop's deadline.
	startRevision, stopRevision revision
	killRequest                 *killRequest
	probers                     probers
	// hookFailure is why a hook failed, with its output. That may hold a credential, so it
	// is never stored or published.
	hookFailure string
}

// syncContainers matches the containers to the spec.
func (p *Pod) syncContainers() {
	var ordered []*container
	place := func(spec *v1.Container, role role) *container {
		c := p.ensureContainer(spec.Name)
		if c.role == roleNotInSpec || c.spec.Image != spec.Image {
			c.hash = backend.Hash(spec)
		}
		if c.role != roleNotInSpec && c.spec.Image != spec.Image {
			c.image, c.Delays = image{}, Delays{CountedAttempts: c.CountedAttempts, DeliberateRestarts: c.DeliberateRestarts, ResourcesChanged: c.ResourcesChanged}
		}
		if c.role != roleNotInSpec && !sameResources(&c.spec.Resources, &spec.Resources) {
			c.CrashBackOff = BackOff{}
			p.noteNewResources(c)
		}
		c.spec, c.role = spec, role
		ordered = append(ordered, c)
		return c
	}
	pod := &p.spec.Spec
	for i := range pod.InitContainers {
		spec, role := &pod.InitContainers[i], roleInit
		if spec.RestartPolicy != nil && *spec.RestartPolicy == v1.ContainerRestartPolicyAlways {
			role = roleSidecar
		}
		place(spec, role)
	}
	for i := range pod.Containers {
		place(&pod.Containers[i], roleRegular)
	}
	for i := range pod.EphemeralContainers {
		spec := &pod.EphemeralContainers[i]
		place((*v1.Container)(&spec.EphemeralContainerCommon), roleEphemeral).target = spec.TargetContainerName
	}
	for _, c := range p.containers {
		if !slices.Contains(ordered, c) {
			c.role, c.spec = roleNotInSpec, &v1.Container{Name: c.name}
			ordered = append(ordered, c)
		}
	}
	p.containers = ordered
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

// newest returns nil if there is no run.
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

// lastRan returns the newest run that took place, or nil.
func (c *container) lastRan() *run {
	last, _ := c.lastTwo((*run).ran)
	return last
}

func (c *container) id(r *run) RunID { return RunID{Name: c.name, Attempt: r.Attempt} }

func (c *container) fieldPath() string {
	list := "containers"
	switch c.role {
	case roleInit, roleSidecar:
		list = "initContainers"
	case roleEphemeral:
		list = "ephemeralContainers"
	case roleRegular, roleNotInSpec:
	}
	return "spec." + list + "{" + c.name + "}"
}

// ran reports whether the run is known or presumed to have taken place.
func (r *run) ran() bool { return r.Stage >= StageRunning && r.Outcome.Basis != NeverRan }

func (r *run) ended() bool { return r.Stage == StageEnded }

// mayBeAlive reports whether the run stands in the way of a replacement or of a
// terminal phase.
func (r *run) mayBeAlive() bool { return !r.ended() || r.mustRemove }

// present reports whether the runtime holds the run, and it has not ended.
func (r *run) present() bool { return !r.ended() && !r.removed }

func (r *run) running() bool  { return r.Stage == StageRunning && !r.removed }
func (r *run) stopping() bool { return r.Stop.Cause != "" }
