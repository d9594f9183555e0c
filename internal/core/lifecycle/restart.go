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
	cutShort := r.Outcome.Reason == reasonOOM || r.Stop.Cause == CauseUnknown
	if c.role == roleInit && cutShort {
		return p.hasSuccessor(c, r)
	}
	return true
}

// hasSuccessor reports whether a container that follows an init container was started
// after this run of it. It is then too late to call the run a failure.
func (p *Pod) hasSuccessor(c *container, r *run) bool {
	follows := func(next *run) bool {
		return next.Sandbox == r.Sandbox && next.BeforeRestartAll == r.BeforeRestartAll && next.mayHaveStarted()
	}
	return slices.ContainsFunc(p.containersAfter(c), func(later *container) bool {
		return later.startsInOrder() && slices.ContainsFunc(later.runs, follows)
	})
}

// policyAfterExit returns what the spec asks for after an exit. The container's rules
// come first, then its own restart policy, then the pod's.
func (p *Pod) policyAfterExit(c *container, code int32, succeeded bool) restartDecision {
	if !c.startsInOrder() {
		return noRestart
	}
	completed := c.role == roleInit && succeeded
	for _, rule := range p.restartRules(c) {
		if !ruleMatches(rule, code) {
			continue
		}
		if rule.Action == v1.ContainerRestartRuleActionRestartAllContainers {
			return restartAll
		}
		if !completed {
			return restart
		}
	}
	policy := p.restartPolicy(c)
	if completed || policy == v1.RestartPolicyNever {
		return noRestart
	}
	if succeeded && policy == v1.RestartPolicyOnFailure {
		return noRestart
	}
	return restart
}

func ruleMatches(rule v1.ContainerRestartRule, code int32) bool {
	if rule.ExitCodes == nil {
		return false
	}
	listed := slices.Contains(rule.ExitCodes.Values, code)
	if rule.ExitCodes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn {
		return listed
	}
	return !listed
}

func (p *Pod) restartRules(c *container) []v1.ContainerRestartRule {
	if p.config.NoRestartRules {
		return nil
	}
	return c.spec.RestartPolicyRules
}

func (p *Pod) restartPolicy(c *container) v1.RestartPolicy {
	mayOverride := !p.config.NoRestartRules || c.role == roleSidecar
	if mayOverride && c.spec.RestartPolicy != nil {
		return v1.RestartPolicy(*c.spec.RestartPolicy)
	}
	return p.spec.Spec.RestartPolicy
}

// decideRestart returns what follows a run that has ended.
func (p *Pod) decideRestart(c *container, r *run) restartDecision {
	if r.BeforeRestartAll || r.stoppedForRestart() {
		return restart
	}
	next := p.policyAfterExit(c, r.Outcome.Code, p.succeeded(c, r))
	// A container that was stopped for a failure, such as of a probe, has failed even if it exited with 0.
	stoppedAsFailed := r.Stop.Cause.countsAsFailure() && c.role != roleInit
	if next == noRestart && stoppedAsFailed && p.restartPolicy(c) == v1.RestartPolicyOnFailure {
		return restart
	}
	return next
}

// stoppedForRestart reports whether a run was stopped in order to start another, with no failure.
func (r *run) stoppedForRestart() bool {
	return r.Stop.Cause == CauseImage || r.Stop.Cause == CauseResize || r.Stop.Cause == CauseOperator
}

func (c Cause) countsAsFailure() bool {
	return slices.Contains([]Cause{CauseLiveness, CauseStartup, CausePostStart, CauseSandboxLost, CauseUnknown}, c)
}

// updateCrashBackOffs counts each new exit towards its container's back-off.
func (p *Pod) updateCrashBackOffs() {
	for c, r := range p.runs {
		if !r.ended() || !r.ran() || r.Attempt < c.CountedAttempts {
			continue
		}
		// A record may be several exits behind, and they all count. With no record the
		// back-off so far is not known, so only the last exit does.
		if p.restored || r == c.lastRan() {
			p.countExit(c, r)
		}
	}
}

// countExit sets the wait before the next start: none after the first exit, then ten
// seconds, doubling.
func (p *Pod) countExit(c *container, r *run) {
	c.CountedAttempts, c.CrashBackOff.Until = r.Attempt+1, 0
	if r.stoppedForRestart() {
		c.DeliberateRestarts++
	}
	p.requestSave()
	p.logExit(c, r)
	if r.BeforeRestartAll || r.stoppedForRestart() {
		return // It restarts at once.
	}
	if p.ending() || p.decideRestart(c, r) == noRestart || p.overBackoffLimit() {
		return // It does not restart.
	}
	if p.now.Mono.Sub(r.RunningSince) > backOffResetTime || r.hasOldImage(c) {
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

// hasOldImage reports whether a run is of another image than the spec now names.
func (r *run) hasOldImage(c *container) bool { return r.Hash != "" && r.Hash != c.hash }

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
		r.BeforeRestartAll = c.startsInOrder()
	}
	p.saveBeforeStatus()
	p.emitNormal(p.containers[i], "RestartingAllContainers", "The exit of container %s restarts all containers", p.containers[i].name)
}

// restartingAll reports whether a run from before a restart of all containers has yet to end.
func (p *Pod) restartingAll() bool {
	return p.anyRun(func(_ *container, r *run) bool { return r.BeforeRestartAll && r.mayBeAlive() })
}

// awaitRestartAll reports whether containers may start. In a restart of all containers they
// wait until the old runs have ended and the record says so.
func (p *Pod) awaitRestartAll() (over bool) {
	if p.restartingAll() {
		return false
	}
	if p.anyRun(func(c *container, r *run) bool { return r.BeforeRestartAll && r == c.newest() }) {
		return p.awaitSaved(p.saves.forStatus)
	}
	return true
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
		p.requestStop(c, r, CauseOperator, "", p.after(p.gracePeriod()))
	}
}
