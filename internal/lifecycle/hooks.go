package lifecycle

import (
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

// postStart runs a container's postStart hook, and reports whether it is done.
func (p *Pod) postStart(c *container, r *run) bool {
	switch hook := hooksOf(c).PostStart; {
	case r.Hooked:
	case hook == nil:
		r.Hooked = true
	case r.stopping() || r.verdict != nil || !p.confirmed:
	case hook.Sleep != nil:
		if r.Hooked = p.due(r.Since.Add(seconds(hook.Sleep.Seconds))); r.Hooked {
			p.witness()
		}
	default:
		p.want(Hook{Target: p.target(c, r), Kind: backend.PostStart, Handler: hook})
	}
	return r.Hooked
}

// preStop runs a container's preStop hook, and reports whether it has ended or run
// out of time.
func (p *Pod) preStop(c *container, r *run) bool {
	hook := hooksOf(c).PreStop
	switch {
	case hook == nil || r.Stop.Hooked || r.Stage != StageRunning || r.unknown != 0 || p.due(r.Stop.Deadline):
		return true
	case hook.Sleep != nil:
		return p.due(r.Stop.Began.Add(seconds(hook.Sleep.Seconds)))
	}
	p.want(Hook{Target: p.target(c, r), Kind: backend.PreStop, Handler: hook})
	return false
}

func (p *Pod) hooked(a Hook, err error) error {
	c, r := p.find(a.RunID)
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
			p.warn(c, "FailedPreStopHook", "PreStopHook failed: %v", err)
		}
		r.Stop.Hooked = true
		p.saveSoon()
	case err == nil:
		r.Hooked = true
		p.saveSoon()
		p.witness()
	case class == backend.ErrPermanent || class == backend.ErrUnsupported:
		p.warn(c, "FailedPostStartHook", "PostStartHook failed: %v", err)
		p.failStart(c, "PostStartHookError", err.Error())
		p.accuse(r, CausePostStart, err.Error(), p.grace())
	default:
		// The hook did not run, or the runtime cannot say: that is not its failure.
		p.doubt()
		return err
	}
	return nil
}
