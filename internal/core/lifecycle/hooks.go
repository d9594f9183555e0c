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

// runPostStart runs a container's postStart hook, and reports whether it is done.
func (p *Pod) runPostStart(c *container, r *run) bool {
	switch hook := hooksOf(c).PostStart; {
	case r.PostStartDone:
	case hook == nil:
		r.PostStartDone = true
	case r.stopping() || r.killRequest != nil || !p.specConfirmed:
	case hook.Sleep != nil:
		if r.PostStartDone = p.due(r.RunningSince.Add(seconds(hook.Sleep.Seconds))); r.PostStartDone {
			p.saveUnlessAPIHasIt()
		}
	default:
		p.ensureCall(Hook{Target: p.target(c, r), Kind: backend.PostStart, Handler: hook})
	}
	return r.PostStartDone
}

// runPreStop runs a container's preStop hook, and reports whether it has ended or run
// out of time.
func (p *Pod) runPreStop(c *container, r *run) bool {
	hook := hooksOf(c).PreStop
	switch {
	case hook == nil || r.Stop.PreStopDone || r.Stage != StageRunning || r.unknownSince != 0 || p.due(r.Stop.Deadline):
		return true
	case hook.Sleep != nil:
		return p.due(r.Stop.Began.Add(seconds(hook.Sleep.Seconds)))
	}
	p.ensureCall(Hook{Target: p.target(c, r), Kind: backend.PreStop, Handler: hook})
	return false
}

// handleHook takes in the end of a hook. Events are widely readable, so as with the kubelet
// they say only that it failed.
func (p *Pod) handleHook(a Hook, res Result) error {
	err := res.Err
	c, r := p.findRun(a.RunID)
	if r == nil || !r.running() {
		return nil
	}
	var class backend.Class
	if err != nil {
		class = backend.ClassOf(err)
	}
	switch {
	case a.Kind == backend.PreStop && class != backend.ErrRetry:
		if err != nil {
			p.reportFailedHook(c, r, a.Kind, res)
		}
		r.Stop.PreStopDone = true
		p.saveSoon()
	case err == nil:
		r.PostStartDone = true
		p.saveSoon()
		p.saveUnlessAPIHasIt()
	case class == backend.ErrPermanent || class == backend.ErrUnsupported:
		p.reportFailedHook(c, r, a.Kind, res)
		p.failStart(c, "PostStartHookError", err.Error())
		p.requestKill(r, CausePostStart, err.Error(), p.grace())
	default:
		// The hook did not run, or the runtime cannot say: that is not its failure.
		p.requestInspection()
		return err
	}
	return nil
}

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
