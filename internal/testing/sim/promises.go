package sim

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

// slack is time enough for a chain of calls, when nothing is wrong.
const slack = 700 * time.Millisecond

// promise is something that must hold by a certain time, unless a fault that may delay
// it comes in between. A fault of another pod is no excuse.
type promise struct {
	check  Check
	pod    *pod
	within time.Duration
	// also is one more excuse than the node's and the pod's, or nil.
	also *time.Duration
	// broken says what does not hold, or is "".
	broken func() string
}

func (w *world) promise(pr promise) {
	made := w.now
	w.after(pr.within, func() {
		if max(w.excused, pr.pod.excused) >= made || pr.also != nil && *pr.also >= made {
			return
		}
		if problem := pr.broken(); problem != "" {
			w.fail(pr.check, "%v: after %v with no fault in the way, %s", pr.pod, pr.within, problem)
		}
		w.note(promiseKept + string(pr.check))
	})
}

// detectionTime is how long the agent takes to learn of a change in the runtime.
func (w *world) detectionTime() time.Duration {
	if w.schedule.node.polled {
		return time.Second + slack
	}
	return slack
}

func (w *world) promiseStop(p *pod, deadline time.Duration) {
	serial := w.runtime.serial
	w.promise(promise{DeadlineHolds, p, deadline - w.now + minGrace + slack, &p.excusedStop, func() string {
		if r := p.find(func(r *run) bool { return r.alive() && r.serial <= serial }); r != nil {
			return r.String() + " outlives its deadline"
		}
		return ""
	}})
	w.promiseRemoval(p)
}

// promiseRemoval is for a deleted pod whose last process has gone.
func (w *world) promiseRemoval(p *pod) {
	if p.wanted || p.find((*run).alive) != nil {
		return
	}
	made := w.now
	w.promise(promise{GoesPromptly, p, w.detectionTime() + slack, &p.excusedStop, func() string {
		if p.wanted || p.find(func(r *run) bool { return r.started >= made }) != nil || p.readded >= made {
			return ""
		}
		return w.remains(p)
	}})
}

func (w *world) promiseAfterExit(r *run) {
	p := r.pod
	w.promiseRemoval(p)
	// The publisher may delay a status for a second, in case a terminal one follows.
	o := w.objectOf(p)
	w.promise(promise{StatusFollows, p, w.detectionTime() + time.Second + slack, &r.container.excused, func() string {
		if o == nil || o != w.objectOf(p) || len(r.container.runs) == 0 || o.tampered || o.written.hasExit(r.id) || r != r.container.runs[len(r.container.runs)-1] || r.lost() || r.container.role == initial && r.attempt > 0 {
			return ""
		}
		return "the API server does not have the exit of " + r.String()
	}})

	delay, ok := w.backOff(r)
	if !ok || p.scenario.afterExit(r.container.containerScenario, r.exit.Code) != restartOne {
		return
	}
	// Only the two ends of the wait must be free of faults, so a restart of the agent
	// in between must not change it.
	exited := w.now
	restarted := promise{RestartsOnTime, p, w.detectionTime() + slack, &r.container.excused, func() string {
		if p.irregular || p.dropped || p.lostSandbox || w.reasonToEnd(p) != "" || r.container.lastRan() != r {
			return ""
		}
		return fmt.Sprintf("%s has not restarted, though its back-off of %v ended at %v", r.container.name, delay, exited+delay)
	}}
	w.after(min(delay, w.detectionTime()), func() {
		if max(w.excused, p.excused, r.container.excused) < exited {
			w.after(exited+delay-w.now, func() { w.promise(restarted) })
		}
	})
}

// promiseRepair follows another writer's damage to a status, or the deletion of a mirror.
func (w *world) promiseRepair(damaged *object) {
	p, a := damaged.of, w.agent
	p.damaged = w.now
	if a == nil || a.worker(p.uid) == nil || !a.worker(p.uid).shown.publishable {
		return
	}
	k := a.worker(p.uid)
	truth, version := k.shown.status, damaged.ResourceVersion
	w.promise(promise{DamageRepaired, p, time.Second, nil, func() string {
		o := w.objectOf(p)
		if p.dropped || k.shown.status.Phase != truth.Phase || p.damaged > w.now-time.Second {
			return ""
		}
		switch {
		case o == nil:
			return "it has no mirror"
		case o.ResourceVersion == version && conditionOf(k.shown.status, v1.PodReady) == v1.ConditionTrue,
			len(o.Status.ContainerStatuses) != len(truth.ContainerStatuses):
			return "its status is still damaged: " + statusText(&o.Status)
		}
		return ""
	}})
}
