package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// conditions returns the conditions that the agent owns.
func (p *Pod) conditions(phase v1.PodPhase, initialized bool) []v1.PodCondition {
	containersReady := p.containersReady(phase)
	conditions := []v1.PodCondition{
		p.readyToStartCondition(),
		p.initializedCondition(phase, initialized),
		p.podReady(containersReady),
		containersReady,
		condition(v1.PodScheduled, true, Problem{}),
	}
	if slices.ContainsFunc(p.containers, mayRestartAll) {
		conditions = append(conditions, p.restartingCondition(phase))
	}
	if !p.ending() {
		conditions = append(conditions, p.resizeConditions()...)
	}

	if p.Ended && p.Ending.Cause.disrupts() {
		conditions = append(conditions, condition(v1.DisruptionTarget, true, Problem{v1.PodReasonTerminationByKubelet, p.Ending.Message}))
	}
	return conditions
}

// recordTransitions sets each condition's lastTransitionTime and observedGeneration, and
// remembers when each last changed.
func (p *Pod) recordTransitions(conditions []v1.PodCondition) {
	transitions := make([]ConditionTransition, len(conditions))
	for i := range conditions {
		c := &conditions[i]
		t := p.transition(c.Type)
		if t.Status != c.Status {
			t = ConditionTransition{Type: c.Type, Status: c.Status, Time: p.now.Wall}
		}
		transitions[i], c.LastTransitionTime = t, stamp(t.Time)
		if p.fromAPI() {
			c.ObservedGeneration = cmp.Or(c.ObservedGeneration, p.spec.Generation)
		}
	}
	p.transitions = transitions
}

func (p *Pod) transition(kind v1.PodConditionType) ConditionTransition {
	if i := slices.IndexFunc(p.transitions, func(t ConditionTransition) bool { return t.Type == kind }); i >= 0 {
		return p.transitions[i]
	}
	return ConditionTransition{}
}

func condition(kind v1.PodConditionType, holds bool, why Problem) v1.PodCondition {
	c := v1.PodCondition{Type: kind, Status: v1.ConditionFalse, Reason: why.Reason, Message: why.Message}
	if holds {
		c.Status = v1.ConditionTrue
	}
	return c
}

// finalReason returns the reason of the conditions of a finished pod, or "".
func finalReason(phase v1.PodPhase) string {
	switch phase {
	case v1.PodSucceeded:
		return "PodCompleted"
	case v1.PodFailed:
		return "PodFailed"
	}
	return ""
}

func (p *Pod) readyToStartCondition() v1.PodCondition {
	if p.readyToStart() {
		return condition(v1.PodReadyToStartContainers, true, Problem{})
	}
	return condition(v1.PodReadyToStartContainers, false, Problem{Reason: "PodSandboxNotReady"})
}

// readyToStart reports whether the pod has its sandbox and its volumes.
func (p *Pod) readyToStart() bool {
	if p.sandboxes.current() == nil {
		return false
	}
	if p.volumesReady() {
		return true
	}
	// This agent process has yet to mount the volumes, but an earlier one may have.
	if p.inspections.adoptedSandbox && !p.mountFailing() {
		return true
	}
	return p.anyRun(func(_ *container, r *run) bool { return p.inCurrentSandbox(r) })
}

func (p *Pod) mountFailing() bool { return p.volumesError() != nil }

// uninitialized names the init containers and sidecars that the pod waits for.
func (p *Pod) uninitialized() []string {
	var names []string
	sandbox := p.newestSandboxAttempt()
	furthest := p.furthestStarted(sandbox)
	for i, c := range p.containers {
		if c.initOrSidecar() && i >= furthest && !p.initDoneIn(c, sandbox) {
			names = append(names, c.name)
		}
	}
	return names
}

// initialized reports whether the init containers have completed. Once true it stays true,
// even while they run again in a new sandbox.
func (p *Pod) initialized() bool {
	if p.transition(v1.PodInitialized).Status == v1.ConditionTrue {
		return true
	}
	if len(p.uninitialized()) == 0 {
		return true
	}
	return p.anyRun(func(c *container, r *run) bool { return c.role == roleRegular && r.ran() })
}

func (p *Pod) initializedCondition(phase v1.PodPhase, initialized bool) v1.PodCondition {
	var why Problem
	switch {
	case !initialized:
		why = Problem{"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %v", p.uninitialized())}
	case phase == v1.PodSucceeded:
		why.Reason = finalReason(phase)
	}
	return condition(v1.PodInitialized, initialized, why)
}

func (p *Pod) containersReady(phase v1.PodPhase) v1.PodCondition {
	if podspec.Terminal(phase) {
		return condition(v1.ContainersReady, false, Problem{Reason: finalReason(phase)})
	}
	var unready []string
	for _, c := range p.containers {
		if c.longRunning() && !p.ready(c) {
			unready = append(unready, c.name)
		}
	}
	if len(unready) > 0 {
		return condition(v1.ContainersReady, false, Problem{"ContainersNotReady", fmt.Sprintf("containers with unready status: %v", unready)})
	}
	return condition(v1.ContainersReady, true, Problem{})
}

func (p *Pod) podReady(containersReady v1.PodCondition) v1.PodCondition {
	if containersReady.Status != v1.ConditionTrue {
		containersReady.Type = v1.PodReady
		return containersReady
	}
	if gates := p.unmetReadinessGates(); len(gates) > 0 {
		return condition(v1.PodReady, false, Problem{"ReadinessGatesNotReady", strings.Join(gates, ", ")})
	}
	// The node controller may have marked the pod as not ready while no agent ran. Only a new
	// probe overrules that, and not a result inherited from an earlier agent.
	theirs := p.sourceCondition(v1.PodReady)
	markedUnready := p.specConfirmed && theirs != nil && theirs.Status != v1.ConditionTrue
	if markedUnready && p.anyRun(hasInheritedReadiness) {
		return condition(v1.PodReady, false, Problem{theirs.Reason, theirs.Message})
	}
	return condition(v1.PodReady, true, Problem{})
}

func hasInheritedReadiness(_ *container, r *run) bool {
	return r.running() && r.probers.readiness.inherited
}

// sourceCondition returns a condition as the pod's source has it, or nil.
func (p *Pod) sourceCondition(kind v1.PodConditionType) *v1.PodCondition {
	all := p.spec.Status.Conditions
	if i := slices.IndexFunc(all, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (p *Pod) unmetReadinessGates() []string {
	var unmet []string
	for _, gate := range p.spec.Spec.ReadinessGates {
		switch c := p.sourceCondition(gate.ConditionType); {
		case c == nil:
			unmet = append(unmet, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		case c.Status != v1.ConditionTrue:
			unmet = append(unmet, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %v", gate.ConditionType, c.Status))
		}
	}
	return unmet
}

func mayRestartAll(c *container) bool {
	return slices.ContainsFunc(c.spec.RestartPolicyRules, func(rule v1.ContainerRestartRule) bool {
		return rule.Action == v1.ContainerRestartRuleActionRestartAllContainers
	})
}

func (p *Pod) restartingCondition(phase v1.PodPhase) v1.PodCondition {
	if !p.ending() && p.restartingAll() {
		return condition(v1.AllContainersRestarting, true, Problem{"RestartAllContainersStarted", "container exited with restart policy rule"})
	}
	return condition(v1.AllContainersRestarting, false, Problem{Reason: finalReason(phase)})
}

func (p *Pod) resizeConditions() []v1.PodCondition {
	var conditions []v1.PodCondition
	if p.resize.pending.Reason != "" {
		conditions = append(conditions, condition(v1.PodResizePending, true, p.resize.pending))
	}
	if p.Resizing || p.anyRun(p.needsResize) {
		var why Problem
		if f := p.calls.failure(Resize{}.key()); f != nil {
			why = Problem{v1.PodReasonError, clip(f.err.Error(), maxDetail)}
		}
		inProgress := condition(v1.PodResizeInProgress, true, why)
		inProgress.ObservedGeneration = p.resize.generation
		conditions = append(conditions, inProgress)
	}
	return conditions
}
