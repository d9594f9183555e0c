package sim

import (
	"time"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

func (w *world) endAgent(how string, d *dice) bool {
	if w.agent == nil {
		return false
	}
	w.log("agent", "FAULT: %s", how)
	w.killAgent(d.span(5*time.Millisecond, pick(d, 100*time.Millisecond, 10*time.Second)))
	return true
}

func (w *world) kill(_ *pod, d *dice) bool { return w.endAgent("is killed", d) }

// shutDown lets the agent write its records before it ends.
func (w *world) shutDown(_ *pod, d *dice) bool {
	a := w.agent
	if a == nil || w.out(w.disk) {
		return false
	}
	a.after(0, func() {
		for _, k := range a.workers {
			if r := k.machine.Unsaved(); r != nil {
				k.pod.record = r
			}
		}
		w.endAgent("is stopped", d)
	})
	return true
}

func (w *world) loseRecord(p *pod, d *dice) bool {
	if p.record == nil {
		return false
	}
	w.endAgent("is killed", d)
	w.log(p, "FAULT: its record is lost")
	p.record = nil
	p.forget()
	return true
}

func (w *world) reboot(_ *pod, d *dice) bool {
	if !w.endAgent("goes down with the machine", d) {
		return false
	}
	for _, p := range w.pods {
		for r := range p.runs {
			w.exit(r, 255, "Unknown")
		}
		for _, s := range p.sandboxes {
			w.endSandbox(p, s, true)
		}
		p.mounted, p.wallTimed, p.irregular = false, true, true
	}
	clear(w.plugin.allocated)
	w.boots, w.bootedAt = w.boots+1, w.now
	return true
}

func (w *world) beginOutage(o *outage, who string, d *dice) {
	lasts := d.span(100*time.Millisecond, 20*time.Second)
	w.log(who, "FAULT: is out for %v", lasts)
	w.extend(&o.until, lasts)
	w.extend(&w.excused, lasts+retryTime)
}

func (w *world) runtimeOutage(_ *pod, d *dice) bool {
	w.beginOutage(&w.runtime.outage, "runtime", d)
	if a := w.agent; a != nil {
		for _, k := range a.workers {
			for _, c := range k.calls {
				if _, stop := c.Action.(lifecycle.Stop); stop {
					c.abort()
				}
			}
		}
		// The broken stream tells the agent.
		if a.listed {
			a.relistAfter(0)
		}
	}
	return true
}

func (w *world) freezeRuntime(_ *pod, d *dice) bool {
	lasts := d.span(2*probePeriod, 20*time.Second)
	w.log("runtime", "FAULT: is frozen for %v", lasts)
	w.extend(&w.runtime.freeze.until, lasts)
	w.extend(&w.excused, lasts+retryTime)
	return true
}

// refuseStatus is an admission webhook that turns down every status of an API pod.
func (w *world) refuseStatus(p *pod, d *dice) bool {
	if p.scenario.static || w.objectOf(p) == nil {
		return false
	}
	lasts := d.span(time.Second, 20*time.Second)
	w.log(p, "FAULT: its status is refused for %v, and for good once it is deleted", lasts)
	w.extend(&p.refusedUntil, lasts)
	w.extend(&p.quietAt, lasts+retryTime)
	p.excused, w.objectOf(p).tampered = forever, true
	return true
}

func (w *world) apiOutage(_ *pod, d *dice) bool {
	w.beginOutage(&w.api.outage, "API", d)
	if a := w.agent; a != nil && a.watching {
		a.listAPI()
	}
	return true
}

func (w *world) diskOutage(_ *pod, d *dice) bool {
	w.beginOutage(&w.disk, "disk", d)
	return true
}

func (w *world) stepClock(_ *pod, d *dice) bool {
	step := pick(d, -24*time.Hour, -10*time.Minute, -3*time.Second, 3*time.Second, 10*time.Minute, 24*time.Hour)
	w.log("clock", "FAULT: is stepped by %v", step)
	w.skew, w.clockStepped = w.skew+step, true
	return true
}
