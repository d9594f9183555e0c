package sim

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// retryTime is the longest that the agent waits before it repeats a failed call.
const retryTime = 10 * time.Second

// probeTimeout is the API's default.
const probeTimeout = time.Second

// call is one of the agent's calls, on its way to the runtime or the disk and back.
type call struct {
	lifecycle.Call
	worker *worker
	// spec, run and sandbox are what it named when it was issued. A backend resolves a
	// key at once, so a late call cannot strike a later object with the same key.
	spec      *v1.Pod
	container *container
	run       *run
	sandbox   *sandbox
	// sourceVersion is the version of the ConfigMap that a refresh has read.
	sourceVersion int

	// back is how long its result takes to return.
	back time.Duration
	// outlives is set if it takes effect even after it has been given up.
	outlives bool
	// answered is set once its result is on the way.
	answered, cancelled, ended bool
	dice                       dice
}

func (k *worker) begin(effect lifecycle.Call) {
	w, p := k.agent.world, k.pod
	c := &call{Call: effect, worker: k, spec: k.machine.Spec()}
	stream := c.bind(p)
	k.calls = append(k.calls, c)
	if w.tracing {
		w.log(p, "-> %v", c)
	}
	w.checkCall(c)

	c.dice = w.dice(&p.rngs, stream)
	there := c.dice.latency()
	c.back, c.outlives = c.dice.latency(), c.dice.oneIn(2) && c.mayLandLate()
	switch checkpoint, ok := c.Action.(lifecycle.Checkpoint); {
	case ok:
		c.checkpoint(checkpoint, there)
	case stream == recordStream:
		c.write(there)
	default:
		c.send(there)
	}
}

// bind finds the objects that a call names, and returns its random stream.
func (c *call) bind(p *pod) stream {
	bindRun := func(id lifecycle.RunID, s stream) stream {
		c.container, c.run = p.container(id.Name), p.existing(id)
		return s
	}
	switch a := c.Action.(type) {
	case lifecycle.Inspect:
		return inspectStream
	case lifecycle.RunSandbox:
		return sandboxStream
	case lifecycle.StopSandbox:
		c.sandbox = p.existingSandbox(a.Attempt)
		return sandboxStream
	case lifecycle.RemoveSandbox:
		c.sandbox = p.existingSandbox(a.Attempt)
		return sandboxStream
	case lifecycle.FindImage:
		c.container = p.container(a.Container)
		return imageStream
	case lifecycle.PullImage:
		c.container = p.container(a.Container)
		return imageStream
	case lifecycle.Create:
		c.container, c.sandbox = p.container(a.Name), p.existingSandbox(a.Sandbox)
		return createStream
	case lifecycle.Start:
		return bindRun(a.RunID, startStream)
	case lifecycle.Stop:
		return bindRun(a.RunID, stopStream)
	case lifecycle.Remove:
		return bindRun(a.RunID, removeStream)
	case lifecycle.Probe:
		return bindRun(a.RunID, probeStream)
	case lifecycle.Hook:
		return bindRun(a.RunID, hookStream)
	case lifecycle.SetCPUs:
		return bindRun(a.RunID, deviceStream)
	case lifecycle.PreStart:
		c.container = p.container(a.Container)
		return deviceStream
	case lifecycle.Allocate, lifecycle.Checkpoint, lifecycle.PrepareClaims, lifecycle.ReleaseClaims:
		return deviceStream
	case lifecycle.RefreshVolume:
		c.sourceVersion = p.volumes.sourceVersion
		return volumeStream
	case lifecycle.Save, lifecycle.Erase:
		return recordStream
	case lifecycle.Mount, lifecycle.FindVolumeImage, lifecycle.PullVolumeImage, lifecycle.MountImage,
		lifecycle.RefreshHosts, lifecycle.Resize, lifecycle.Release, lifecycle.RemovePod:
		return volumeStream
	}
	panic(fmt.Sprintf("the simulator does not know the action %T", c.Action))
}

// mayLandLate is false for what the agent's own process does, and for what changes nothing.
func (c *call) mayLandLate() bool {
	switch c.Action.(type) { //nolint:gochecksumtype // The rest never land late.
	case lifecycle.RunSandbox, lifecycle.StopSandbox, lifecycle.RemoveSandbox,
		lifecycle.Create, lifecycle.Start, lifecycle.Stop, lifecycle.Remove:
		return true
	}
	return false
}

// send takes a call to the runtime.
func (c *call) send(there time.Duration) {
	w, d := c.worker.agent.world, &c.dice
	long, timeout, slowBack := d.span(100*time.Millisecond, 20*time.Second), d.span(50*time.Millisecond, 4*time.Second), d.oneIn(2)
	refused, slow, timedOut := w.strikes(d, callRefused), w.strikes(d, callSlow), w.strikes(d, callTimedOut)
	switch {
	case refused:
		c.injectFault("is refused", 0)
		c.fail(backend.ErrRetry)
		return
	case w.out(w.runtime.outage):
		c.excuse(0)
		c.fail(backend.ErrRetry)
		return
	case timedOut:
		c.injectFault("times out", timeout+long)
		w.after(timeout, c.abort)
		fallthrough
	case slow:
		if !timedOut {
			c.injectFault("is slow", long)
		}
		if slowBack {
			c.back = long
		} else {
			there = long
		}
		if timedOut {
			c.back = forever
		}
	}
	boot := w.boots
	w.after(there, func() { c.arrive(boot) })
}

func (c *call) arrive(boot int) {
	w := c.worker.agent.world
	_, starts := c.Action.(lifecycle.Start)
	if boot != w.boots {
		return
	}
	switch {
	case c.abandoned() && !c.outlives:
		if r := c.run; starts && r != nil && !r.removed && r.state == backend.Created && c.dice.oneIn(2) {
			w.interruptStart(r)
		}
	case w.out(w.runtime.outage):
		c.abort()
	case w.out(w.runtime.freeze):
		c.awaitThaw(boot)
	default:
		c.execute()
	}
}

// awaitThaw delays a call while the runtime is frozen. A probe's timeout passes meanwhile.
func (c *call) awaitThaw(boot int) {
	w := c.worker.agent.world
	stall := w.runtime.freeze.until - w.now
	c.excuse(stall)
	w.after(stall, func() {
		if _, probes := c.Action.(lifecycle.Probe); !probes || stall < probeTimeout {
			c.arrive(boot)
			return
		}
		w.note(probeStalled)
		c.answer(lifecycle.Result{Probe: backend.ProbeResult{Output: "command timed out", Stalled: stall}})
	})
}

// abandoned reports whether nobody waits for the call any more.
func (c *call) abandoned() bool { return c.ended || c.cancelled || c.worker.agent.dead }

func (c *call) injectFault(what string, d time.Duration) {
	c.worker.agent.world.log(c.worker.pod, "FAULT: %v %s", c, what)
	c.excuse(d)
}

// excuse notes what a call that goes wrong may delay. Nothing else may wait for it.
func (c *call) excuse(d time.Duration) {
	w, p := c.worker.agent.world, c.worker.pod
	w.extend(&p.quietAt, d+relistPeriod+time.Second)
	d += retryTime
	switch c.Action.(type) { //nolint:gochecksumtype // A fault in any other call may delay the whole pod.
	case lifecycle.PullImage:
		w.extend(&c.container.excused, forever)
	case lifecycle.FindImage, lifecycle.Hook, lifecycle.Probe, lifecycle.PreStart, lifecycle.SetCPUs:
		w.extend(&c.container.excused, d)
	case lifecycle.Create, lifecycle.Start, lifecycle.Stop, lifecycle.Remove:
		w.extend(&c.container.excused, d+relistPeriod)
		w.extend(&p.excusedStop, d+relistPeriod)
	case lifecycle.ReleaseClaims:
		w.extend(&p.excusedStop, d)
	case lifecycle.Mount, lifecycle.FindVolumeImage, lifecycle.MountImage, lifecycle.Allocate, lifecycle.Checkpoint, lifecycle.PrepareClaims:
		for _, m := range p.containers {
			w.extend(&m.excused, d)
		}
	case lifecycle.PullVolumeImage:
		for _, m := range p.containers {
			w.extend(&m.excused, forever)
		}
	case lifecycle.RefreshVolume:
		w.extend(&p.quietAt, d+refreshRetryTime)
	default:
		w.extend(&p.excused, d+relistPeriod)
	}
}

func (c *call) answer(result lifecycle.Result) {
	if !c.answered {
		c.answered = true
		c.worker.agent.world.after(c.back, func() { c.end(result) })
	}
}

func (c *call) fail(class backend.Class) { c.answer(lifecycle.Result{Err: class}) }

// abort ends a call without saying whether it took effect.
func (c *call) abort() { c.end(lifecycle.Result{Err: context.DeadlineExceeded}) }

func (c *call) cancel() {
	c.cancelled = true
	switch c.Action.(type) { //nolint:gochecksumtype // Every other call can be cancelled.
	case lifecycle.Save, lifecycle.Erase:
		// A write to the disk cannot be cancelled.
	default:
		c.worker.agent.world.after(time.Millisecond, func() { c.end(lifecycle.Result{Err: context.Canceled}) })
	}
}

func (c *call) end(result lifecycle.Result) {
	if !c.ended && !c.worker.agent.dead {
		c.ended, result.ID = true, c.ID
		c.worker.send(result)
	}
}

// write takes a call to the disk. It cannot be cancelled, and dies with the agent.
func (c *call) write(takes time.Duration) {
	w, p, d := c.worker.agent.world, c.worker.pod, &c.dice
	long, anyway := d.span(500*time.Millisecond, 15*time.Second), d.oneIn(4)
	failed, hung := w.strikes(d, recordFailed), w.strikes(d, recordHung)
	failed = failed || w.out(w.disk)
	switch {
	case hung:
		takes = long
		c.injectFault("hangs", long)
	case failed:
		c.injectFault("fails", 0)
	}
	p.unrecorded = p.unrecorded || failed || hung
	c.back = time.Millisecond
	w.after(takes, func() {
		if c.worker.agent.dead {
			return
		}
		if !failed || anyway {
			save, _ := c.Action.(lifecycle.Save)
			p.record, p.unrecorded = save.Record, failed || hung
		}
		if failed {
			c.fail(backend.ErrUnknown)
		} else {
			c.answer(lifecycle.Result{})
		}
	})
}
