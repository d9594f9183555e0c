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
	// stray is found in the runtime or the record, and not in the spec.
	stray role = iota
	initial
	sidecar
	regular
	ephemeral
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
	// known is the last call issued before the run came to be, ended or went. Only
	// a later look can contradict that.
	known CallID
	// removed is set while the runtime does not hold the run.
	removed bool
	// vanished is when it was found removed with no exit seen.
	vanished Instant
	// unknown is since when the runtime has not known whether it is alive.
	unknown Instant
	// litter is set when the runtime holds something under this run's key that
	// could yet run, and must not. Only a removal rules that out.
	litter bool
	// provisional marks a presumed outcome that has not been shown yet.
	provisional bool
	// startsAfter is a call that a look must follow before the run may start, or zero.
	startsAfter CallID
	// adopted marks a run that an earlier agent process started.
	adopted bool
	// marked and stopStored are the revisions of the record that hold the start's
	// mark and the stop's deadline.
	marked, stopStored revision
	verdict            *verdict
	probers            probers
	// hookFailure is why a hook failed, with its output. That may hold a credential, so it
	// is never stored or published.
	hookFailure string
}

// arrange matches the containers to the spec.
func (p *Pod) arrange() {
	var ordered []*container
	place := func(spec *v1.Container, role role) *container {
		c := p.containerOrStray(spec.Name)
		if c.role == stray || c.spec.Image != spec.Image {
			c.hash = backend.Hash(spec)
		}
		if c.role != stray && c.spec.Image != spec.Image {
			c.image, c.Delays = image{}, Delays{Counted: c.Counted, Excused: c.Excused, Resized: c.Resized}
		}
		if c.role != stray && !sameResources(&c.spec.Resources, &spec.Resources) {
			c.Crash = BackOff{}
			p.noteNewResources(c)
		}
		c.spec, c.role = spec, role
		ordered = append(ordered, c)
		return c
	}
	pod := &p.spec.Spec
	for i := range pod.InitContainers {
		spec, role := &pod.InitContainers[i], initial
		if spec.RestartPolicy != nil && *spec.RestartPolicy == v1.ContainerRestartPolicyAlways {
			role = sidecar
		}
		place(spec, role)
	}
	for i := range pod.Containers {
		place(&pod.Containers[i], regular)
	}
	for i := range pod.EphemeralContainers {
		spec := &pod.EphemeralContainers[i]
		place((*v1.Container)(&spec.EphemeralContainerCommon), ephemeral).target = spec.TargetContainerName
	}
	for _, c := range p.containers {
		if !slices.Contains(ordered, c) {
			c.role, c.spec = stray, &v1.Container{Name: c.name}
			ordered = append(ordered, c)
		}
	}
	p.containers = ordered
}

func (p *Pod) containerOrStray(name string) *container {
	c := p.container(name)
	if c == nil {
		c = &container{name: name, spec: &v1.Container{Name: name}}
		p.containers = append(p.containers, c)
	}
	return c
}

// find returns a run and its container. Either may be nil.
func (p *Pod) find(id RunID) (*container, *run) {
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
	case initial, sidecar:
		list = "initContainers"
	case ephemeral:
		list = "ephemeralContainers"
	case regular, stray:
	}
	return "spec." + list + "{" + c.name + "}"
}

// ran reports whether the run is known or presumed to have taken place.
func (r *run) ran() bool { return r.Stage >= StageRunning && r.Outcome.Basis != Void }

func (r *run) ended() bool { return r.Stage == StageEnded }

// open reports whether the run stands in the way of a replacement or of a
// terminal phase.
func (r *run) open() bool { return !r.ended() || r.litter }

// present reports whether the runtime holds the run, and it has not ended.
func (r *run) present() bool { return !r.ended() && !r.removed }

func (r *run) running() bool  { return r.Stage == StageRunning && !r.removed }
func (r *run) stopping() bool { return r.Stop.Cause != "" }
