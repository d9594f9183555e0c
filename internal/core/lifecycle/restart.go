package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	firstBackOff = 10 * time.Second
	maxBackOff   = 5 * time.Minute
	// backOffResetTime is how long a run must last for its container's back-off to end.
	backOffResetTime = 10 * time.Minute
)

// restartDecision is what follows the end of a run.
type restartDecision int

const (
	noRestart restartDecision = iota
	restart
	restartAll
)

// succeeded reports whether a run that has ended did its work. That is an exit code of 0,
// but an init container has also failed if the kernel killed any of its processes for
// lack of memory, or if it was stopped because the runtime had lost track of it.
func (p *Pod) succeeded(c *container, r *run) bool {
	if r.Outcome.Code != 0 {
		return false
	}
	suspect := c.role == roleInit && (r.Outcome.Reason == reasonOOM || r.Stop.Cause == CauseUnknown)
	return !suspect || p.hasSuccessor(c, r)
}

// hasSuccessor reports whether a container that follows an init container was started
// after this run of it. It is then too late to call the run a failure.
func (p *Pod) hasSuccessor(c *container, r *run) bool {
	return slices.ContainsFunc(p.containers[slices.Index(p.containers, c)+1:], func(later *container) bool {
		return later.role != roleEphemeral && later.role != roleNotInSpec && slices.ContainsFunc(later.runs, func(next *run) bool {
			return next.Sandbox == r.Sandbox && next.BeforeRestartAll == r.BeforeRestartAll && (next.ran() || next.Stage == StageStarting)
		})
	})
}

// policyAfterExit returns what the spec asks for after an exit. The container's rules
// come first, then its own restart policy, then the pod's.
func (p *Pod) policyAfterExit(c *container, code int32, succeeded bool) restartDecision {
	if c.role == roleEphemeral || c.role == roleNotInSpec {
		return noRestart
	}
	completed := c.role == roleInit && succeeded
	for _, rule := range p.restartRules(c) {
		codes := rule.ExitCodes
		if codes == nil || slices.Contains(codes.Values, code) != (codes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) {
			continue
		}
		if rule.Action == v1.ContainerRestartRuleActionRestartAllContainers {
			return restartAll
		}
		if !completed {
			return restart
		}
	}
	switch policy := p.restartPolicy(c); {
	case completed, policy == v1.RestartPolicyNever, policy == v1.RestartPolicyOnFailure && succeeded:
		return noRestart
	}
	return restart
}

func (p *Pod) restartRules(c *container) []v1.ContainerRestartRule {
	if p.config.NoRestartRules {
		return nil
	}
	return c.spec.RestartPolicyRules
}

func (p *Pod) restartPolicy(c *container) v1.RestartPolicy {
	if c.spec.RestartPolicy != nil && (!p.config.NoRestartRules || c.role == roleSidecar) {
		return v1.RestartPolicy(*c.spec.RestartPolicy)
	}
	return p.spec.Spec.RestartPolicy
}

// decideRestart returns what follows a run that has ended.
func (p *Pod) decideRestart(c *container, r *run) restartDecision {
	if r.BeforeRestartAll || r.replaced() {
		return restart
	}
	next := p.policyAfterExit(c, r.Outcome.Code, p.succeeded(c, r))
	// A container that keelet cut short has failed, however politely it left.
	if next == noRestart && r.Stop.Cause.countsAsFailure() && c.role != roleInit && p.restartPolicy(c) == v1.RestartPolicyOnFailure {
		return restart
	}
	return next
}

// replaced reports whether a run was stopped in order to start another.
func (r *run) replaced() bool {
	return r.Stop.Cause == CauseImage || r.Stop.Cause == CauseResize || r.Stop.Cause == CauseOperator
}

func (c Cause) countsAsFailure() bool {
	return c == CauseLiveness || c == CauseStartup || c == CausePostStart || c == CauseSandboxLost || c == CauseUnknown
}

// countExits sets the wait that follows a container's newest exit: none at first,
// then ten seconds, doubling.
func (p *Pod) countExits(c *container) {
	last := c.lastRan()
	for _, r := range c.runs {
		// A record may be several exits behind. Without one, what came before is not known.
		if r.ended() && r.ran() && r.Attempt >= c.CountedAttempts && (r == last || p.restored) {
			p.countExit(c, r)
		}
	}
}

func (p *Pod) countExit(c *container, r *run) {
	c.CountedAttempts, c.CrashBackOff.Until = r.Attempt+1, 0
	if r.replaced() {
		c.DeliberateRestarts++
	}
	p.saveSoon()
	p.logExit(c, r)
	if r.BeforeRestartAll || r.replaced() || p.ending() || p.decideRestart(c, r) == noRestart || p.overBackoffLimit() {
		return
	}
	if p.now.Mono.Sub(r.RunningSince) > backOffResetTime || r.outdated(c) {
		c.CrashBackOff = BackOff{}
	}
	if c.CrashBackOff.Failures == 0 {
		c.CrashBackOff.Failures = 1
		return
	}
	exited := p.now.Mono.Add(-min(p.now.age(r.Outcome.FinishedAt), maxExitLag))
	c.CrashBackOff.fail(exited, firstBackOff, p.config.MaxBackOff)
	p.warn(c, "BackOff", "Back-off restarting failed container %s in pod %s", c.name, p.describe())
}

// outdated reports whether a run is of another image than the spec now names.
func (r *run) outdated(c *container) bool { return r.Hash != "" && r.Hash != c.hash }

func (p *Pod) describe() string { return fmt.Sprintf("%s_%s(%s)", p.id.Name, p.id.Namespace, p.id.UID) }

// restartAllIfAsked begins a restart of all containers if an exit asks for one.
func (p *Pod) restartAllIfAsked() {
	i := slices.IndexFunc(p.containers, func(c *container) bool {
		r := c.lastRan()
		return r != nil && r.ended() && p.decideRestart(c, r) == restartAll
	})
	if i < 0 {
		return
	}
	for c, r := range p.runs {
		r.BeforeRestartAll = c.role != roleEphemeral && c.role != roleNotInSpec
	}
	p.saveBeforeStatus()
	p.emitNormal(p.containers[i], "RestartingAllContainers", "The exit of container %s restarts all containers", p.containers[i].name)
}

// restartingAll reports whether the runs from before a restart of all containers
// are still to end, or the decision is still to be stored.
func (p *Pod) restartingAll() bool {
	return p.anyRun(func(c *container, r *run) bool {
		return r.BeforeRestartAll && (r.mayBeAlive() || r == c.newest() && !p.storedOrHopeless(p.saves.forStatus))
	})
}

// CanRestart returns why a [Restart] of a container would be ignored, or nil.
func (p *Pod) CanRestart(name string) error {
	c := p.container(name)
	switch {
	case c == nil || c.role == roleNotInSpec:
		return fmt.Errorf("pod %s has no container %q", p.id.Name, name)
	case p.ending():
		return fmt.Errorf("pod %s is stopping or has finished", p.id.Name)
	case !p.mayStart():
		return errors.New("the pod is not admitted, or its source or the runtime has not answered yet")
	case c.role == roleEphemeral:
		return fmt.Errorf("container %q is ephemeral, and runs only once", name)
	}
	r := c.lastRan()
	switch {
	case r != nil && !r.ended() && p.restartPolicy(c) == v1.RestartPolicyNever:
		return fmt.Errorf("container %q may not restart: its restart policy is Never", name)
	case r != nil && r.ended() && !p.needsStart(c):
		return fmt.Errorf("container %q has finished, and its restart policy lets it rest", name)
	}
	return nil
}

func (p *Pod) restartOnRequest(name string) {
	if p.CanRestart(name) != nil {
		return
	}
	c := p.container(name)
	c.CrashBackOff.Until, c.PullBackOff.Until = 0, 0
	p.retryNow()
	if r := c.lastRan(); r != nil && r.running() {
		p.requestStop(c, r, CauseOperator, "", p.after(p.grace()))
	}
}
