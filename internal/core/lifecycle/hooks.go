package lifecycle

import (
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func hooksOf(c *container) v1.Lifecycle {
	if c.spec.Lifecycle == nil {
		return v1.Lifecycle{}
	}
	return *c.spec.Lifecycle
}

func (p *Pod) target(c *container, r *run) Target {
	t := Target{RunID: c.id(r), Container: c.spec}
	if ips := p.podIPs(); len(ips) > 0 {
		t.IP = ips[0]
	}
	return t
}

// runPostStart runs a container's postStart hook, and sets r.PostStartDone once it has succeeded.
func (p *Pod) runPostStart(c *container, r *run) {
	if r.PostStartDone {
		return
	}
	hook := hooksOf(c).PostStart
	if hook == nil {
		r.PostStartDone = true
		return
	}
	if r.stopRequested() || r.killRequest != nil || !p.specConfirmed {
		return
	}
	if hook.Sleep == nil {
		p.ensureCall(Hook{Target: p.target(c, r), Kind: backend.PostStart, Handler: hook})
		return
	}
	if !p.awaitTime(r.RunningSince.Add(seconds(hook.Sleep.Seconds))) {
		return
	}
	r.PostStartDone = true
	p.saveBeforeStatusUnlessFromAPI()
}

// runPreStop runs a container's preStop hook, and reports whether it has ended or run
// out of time.
func (p *Pod) runPreStop(c *container, r *run) (done bool) {
	hook := hooksOf(c).PreStop
	if hook == nil || r.Stop.PreStopDone {
		return true
	}
	if r.Stage != StageRunning || r.stateUnknown() {
		return true // There may be no process to run it for.
	}
	if p.reached(r.Stop.Deadline) {
		return true
	}
	p.wakeAt(r.Stop.Deadline)
	if hook.Sleep != nil {
		return p.awaitTime(r.Stop.Began.Add(seconds(hook.Sleep.Seconds)))
	}
	p.ensureCall(Hook{Target: p.target(c, r), Kind: backend.PreStop, Handler: hook})
	return false
}

func (p *Pod) handleHook(a Hook, res Result) error {
	c, r := p.findRun(a.RunID)
	if r == nil || !r.running() {
		return nil
	}
	if a.Kind == backend.PreStop {
		return p.handlePreStop(c, r, res)
	}
	return p.handlePostStart(c, r, res)
}

// handlePostStart has the container killed if its hook has failed.
func (p *Pod) handlePostStart(c *container, r *run, res Result) error {
	if res.Err == nil {
		r.PostStartDone = true
		p.requestSave()
		p.saveBeforeStatusUnlessFromAPI()
		return nil
	}
	if !isPermanent(res.Err) {
		// The hook did not run, or the runtime cannot say whether it did. It is tried again.
		p.requestInspection()
		return res.Err
	}
	p.reportFailedHook(c, r, backend.PostStart, res)
	c.setStartFailure("PostStartHookError", res.Err.Error())
	p.requestKill(r, CausePostStart, res.Err.Error(), p.gracePeriod())
	return nil
}

// handlePreStop lets the stop go on, even if the hook has failed. The hook is tried again only
// if it certainly did not run.
func (p *Pod) handlePreStop(c *container, r *run, res Result) error {
	if res.Err != nil && backend.ClassOf(res.Err) == backend.ErrRetry {
		p.requestInspection()
		return res.Err
	}
	if res.Err != nil {
		p.reportFailedHook(c, r, backend.PreStop, res)
	}
	r.Stop.PreStopDone = true
	p.requestSave()
	return nil
}

// reportFailedHook keeps the hook's output for [Pod.Why]. Many people can read events, so as
// with the kubelet the event says only that the hook failed.
func (p *Pod) reportFailedHook(c *container, r *run, kind backend.HookKind, res Result) {
	reason, failure := "Failed"+string(kind)+"Hook", res.Err.Error()
	p.emitEvent(c, v1.EventTypeWarning, reason, string(kind)+"Hook failed")
	p.log(c, reason, string(kind)+"Hook failed: "+failure)
	if kind == backend.PreStop {
		failure = "its preStop hook failed: " + failure
	}
	if output := strings.TrimSpace(res.HookOutput); output != "" {
		failure += ": " + output
	}
	r.hookFailure = clip(failure, maxDetail)
}
