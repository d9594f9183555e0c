package sim

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// execute carries out a call, as the contract of package backend describes it.
func (c *call) execute() {
	w, p, r := c.worker.agent.world, c.worker.pod, c.run
	var result lifecycle.Result
	switch a := c.Action.(type) {
	case lifecycle.Inspect:
		result.Found = p.inspect()
	case lifecycle.Mount:
		p.directory, p.mounted = true, true
		w.mountConfigVolume(c.worker)
	case lifecycle.FindVolumeImage:
		result = w.findImage(a.Image)
	case lifecycle.PullVolumeImage:
		result = w.pullImage(a.Image)
	case lifecycle.MountImage:
		p.directory, c.worker.volumeProgress().imageMounted = true, true
	case lifecycle.RefreshVolume:
		p.volumes.fileVersion = c.sourceVersion
	case lifecycle.RefreshHosts:
		panic("no simulated pod's /etc/hosts becomes stale")
	case lifecycle.RunSandbox:
		c.noteLanding()
		result.Found.Sandboxes = []backend.Sandbox{w.runSandbox(p, a.Attempt, c.abandoned()).report(p)}
	case lifecycle.StopSandbox:
		if s := c.sandbox; s != nil {
			w.endSandbox(p, s, true)
			s.stopped = true
		}
	case lifecycle.RemoveSandbox:
		if s := c.sandbox; s != nil {
			w.removeSandbox(p, s)
		}
	case lifecycle.FindImage:
		result = w.findImage(a.Image)
	case lifecycle.PullImage:
		result = w.pullImage(a.Image)
	case lifecycle.Create:
		result = c.create(a)
	case lifecycle.Start:
		result = c.start()
	case lifecycle.Stop:
		c.stop(a)
		return
	case lifecycle.Remove:
		if r != nil {
			w.remove(r)
			r.logged = false
		}
	case lifecycle.Probe:
		result = c.probe(a)
	case lifecycle.Hook:
		c.hook(a)
		return
	case lifecycle.Resize:
		for _, id := range a.Containers {
			if r := p.existing(id); r != nil {
				r.milliCPU = milliCPUOf(&specOf(a.Pod, id.Name).Resources)
			}
		}
	case lifecycle.Allocate:
		c.allocate(a)
		return
	case lifecycle.PreStart:
		c.preStart(a)
		return
	case lifecycle.PrepareClaims:
		result = c.prepareClaims()
	case lifecycle.ReleaseClaims:
		result = c.releaseClaims()
	case lifecycle.SetCPUs:
		result = c.setCPUs(a)
	case lifecycle.Release:
		p.mounted = false
	case lifecycle.RemovePod:
		w.removePod(p)
	case lifecycle.Save, lifecycle.Erase, lifecycle.Checkpoint:
		panic("a record or a checkpoint is written to the disk, and not sent to the runtime")
	}
	c.answer(result)
}

func (w *world) findImage(name string) lifecycle.Result {
	if !slices.Contains(w.runtime.images, name) {
		return lifecycle.Result{Err: backend.ErrAbsent}
	}
	return lifecycle.Result{Image: backend.Image{ID: name}}
}

func (w *world) pullImage(name string) lifecycle.Result {
	w.runtime.images = append(w.runtime.images, name)
	return lifecycle.Result{Image: backend.Image{ID: name}}
}

func (c *call) noteLanding() {
	if c.abandoned() {
		c.worker.agent.world.note(landedLate)
	}
}

func found(r *run) lifecycle.Result {
	if r == nil || r.removed {
		return lifecycle.Result{Err: backend.ErrAbsent}
	}
	return lifecycle.Result{Found: backend.Pod{Containers: []backend.Container{r.report()}}}
}

func (c *call) create(a lifecycle.Create) lifecycle.Result {
	w, p := c.worker.agent.world, c.worker.pod
	if r := p.existing(a.RunID); r != nil {
		return found(r)
	}
	spec := specOf(c.spec, a.Name)
	if c.sandbox == nil || !c.abandoned() && (c.sandbox.removed || !slices.Contains(w.runtime.images, a.Image.ID)) {
		return found(nil)
	}
	c.noteLanding()
	r := &run{
		pod: p, container: c.container, sandbox: c.sandbox, attempt: a.Attempt, late: c.abandoned(),
		hash: backend.Hash(spec), image: spec.Image, milliCPU: milliCPUOf(a.Resources),
		devices: idsOf(a.Grant.Of(a.Name)), cpus: parseCPUs(a.CPUs),
	}
	r.forgotten = p.recordLost && c.worker.agent.dead
	r.noteChange()
	w.create(r)
	return found(r)
}

func (c *call) setCPUs(a lifecycle.SetCPUs) lifecycle.Result {
	r := c.run
	if r == nil || !r.alive() {
		return lifecycle.Result{Err: pick(&c.dice, backend.ErrAbsent, backend.ErrRetry)}
	}
	r.cpus = parseCPUs(a.CPUs)
	return lifecycle.Result{}
}

func parseCPUs(list string) cpuset.CPUSet {
	if list == "" {
		return cpuset.CPUSet{}
	}
	set, err := cpuset.Parse(list)
	if err != nil {
		panic(err)
	}
	return set
}

func (c *call) start() lifecycle.Result {
	w, r := c.worker.agent.world, c.run
	if r == nil || r.removed || r.state != backend.Created {
		return found(r)
	}
	switch {
	case r.sandbox.removed:
		// Only a create that landed late leaves a container without a sandbox.
		r.state, r.exit = backend.Exited, &backend.Exit{Code: codeStartError, Reason: "StartError", FinishedAt: w.wall()}
		r.started, r.exited, r.pod.irregular = w.now, w.now, true
	case !r.sandbox.ready:
		c.excuse(0)
		return lifecycle.Result{Err: backend.ErrRetry}
	default:
		c.noteLanding()
		w.start(r)
		if w.strikes(&c.dice, startFailed) {
			w.log(r.pod, "FAULT: the command of %v cannot be run", r)
			w.exit(r, codeStartError, "StartError")
		}
	}
	return found(r)
}

func (c *call) stop(a lifecycle.Stop) {
	w, r := c.worker.agent.world, c.run
	if r == nil || !r.alive() {
		c.stopped()
		return
	}
	w.signal(r)
	r.stops = append(r.stops, c)
	// The kill is lost if the call that asked for it is given up.
	w.after(max(w.when(a.Deadline)-w.now, 0), func() {
		if !c.abandoned() && r.alive() {
			w.note(killedAtDeadline)
			w.exit(r, codeKilled, "Error")
		}
	})
}

func (c *call) stopped() {
	if c.run != nil {
		c.run.stateUnknown = false
	}
	c.answer(found(c.run))
}

func (c *call) probe(a lifecycle.Probe) (result lifecycle.Result) {
	switch r := c.run; {
	case r == nil || r.removed:
		result.Err = backend.ErrAbsent
	case a.Kind == backend.Readiness:
		result.Probe.Passed = r.alive() && !r.unready
	default:
		result.Probe.Passed = r.alive() && !r.sick
	}
	return result
}

func (c *call) hook(a lifecycle.Hook) {
	w, r := c.worker.agent.world, c.run
	if r == nil || !r.alive() {
		c.fail(pick(&c.dice, backend.ErrAbsent, backend.ErrPermanent))
		return
	}
	kind := c.container.postStart
	if a.Kind == backend.PreStop {
		kind = c.container.preStop
	} else {
		r.postStarted = true
	}
	switch {
	case w.strikes(&c.dice, hookFailed):
		c.injectFault("fails", 0)
		if a.Kind == backend.PostStart {
			r.failure = "its postStart hook"
		}
		c.fail(backend.ErrPermanent)
		return
	case kind == hungHook && a.Kind == backend.PreStop:
		c.back = forever
	case kind == hungHook && w.period == faulty:
		c.back = max(w.schedule.lastStepAt()+faultTail-w.now, 0)
		c.excuse(c.back)
	}
	c.answer(lifecycle.Result{})
}

func (w *world) removePod(p *pod) {
	p.directory, p.mounted = false, false
	for r := range p.runs {
		r.logged = false
	}
}
