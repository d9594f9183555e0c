package lifecycle

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// BackoffLimitAnnotation holds the number of restarts after which a failure ends
// a pod with [podspec.Traits.HasBackoffLimit]. It stands in for the Job controller.
const BackoffLimitAnnotation = "keelet.io/backoff-limit"

// grace returns the pod's own grace period.
func (p *Pod) grace() time.Duration {
	if grace := p.spec.Spec.TerminationGracePeriodSeconds; grace != nil {
		return seconds(*grace)
	}
	return v1.DefaultTerminationGracePeriodSeconds * time.Second
}

// end decides to end the pod. The first cause stands, and so does the earliest
// deadline.
func (p *Pod) end(ending Ending, grace time.Duration) {
	ending.Deadline = p.after(grace)
	switch {
	case !p.ending():
		p.Ending = ending
		p.saveBeforeStatus()
		p.emit(Terminating)
		if p.state == StateActive {
			p.become(StateStopping)
		}
	case ending.Deadline < p.Ending.Deadline && !p.Ended:
		p.Ending.Deadline = ending.Deadline
		p.saveSoon()
	}
}

// endIfSourceAsks ends a pod that its source has ended. That needs no look, so that the
// deadline counts from the first sight of it.
func (p *Pod) endIfSourceAsks() {
	if p.deleted() && (!p.orphan() || p.state != StateInspecting) {
		grace := p.grace()
		if asked := p.spec.DeletionGracePeriodSeconds; asked != nil {
			grace = seconds(*asked)
		}
		p.end(Ending{Cause: CauseDeleted}, grace)
	}
	if !p.terminalInAPI() {
		return
	}
	status := &p.spec.Status
	if !p.ending() {
		p.end(Ending{Cause: CauseTerminalInAPI}, p.grace())
	}
	if !p.Ended && p.Ending.Phase != status.Phase {
		p.Ending.Phase, p.Ending.Problem = status.Phase, Problem{Reason: status.Reason, Message: status.Message}
	}
}

func (p *Pod) terminalInAPI() bool {
	return p.fromAPI() && p.specConfirmed && podspec.Terminal(p.spec.Status.Phase)
}

// endIfDone ends an active pod that has nothing more to run, or has run out of time.
func (p *Pod) endIfDone() {
	if p.mayStart() {
		p.restartAllIfAsked()
		switch {
		case p.completed() && !p.anyRun(diedWithSandbox):
			p.end(Ending{Cause: CauseCompleted}, p.grace())
		case p.completed(), p.lostSandboxForGood():
			p.fail(CauseSandboxLost, "SandboxLost", "The pod's sandbox stopped, and its containers may not restart")
		case p.overBackoffLimit():
			p.fail(CauseBackoffLimit, "BackoffLimitExceeded", "Job has reached the specified backoff limit")
		}
	}
	limit := p.spec.Spec.ActiveDeadlineSeconds
	if limit != nil && p.Admitted && !p.ending() && p.due(p.AdmittedAt.Add(seconds(*limit))) {
		p.fail(CauseDeadline, "DeadlineExceeded", "Pod was active on the node longer than the specified deadline")
	}
}

func (p *Pod) fail(cause Cause, reason, message string) {
	p.warn(nil, reason, "%s", message)
	p.end(Ending{Cause: cause, Phase: v1.PodFailed, Problem: Problem{Reason: reason, Message: message}}, p.grace())
}

func (p *Pod) evict(in Evict) {
	if !p.ending() && !p.orphan() {
		p.emit(Event{Type: v1.EventTypeWarning, Reason: in.Reason, Message: clip(in.Message, maxDetail), Annotations: in.Annotations})
	}
	p.end(Ending{Cause: in.Cause, Phase: v1.PodFailed, Problem: in.Problem}, min(p.grace(), in.MaxGrace))
}

// disrupts reports whether a pod ends through no fault of its own, which a Job need
// not count as a failure.
func (c Cause) disrupts() bool { return c == CauseEvicted || c == CausePreempted || c == CauseShutdown }

// finished reports whether a container has run and will not run again.
func (p *Pod) finished(c *container) bool {
	r := c.lastRan()
	return r != nil && r.ended() && !p.needsStart(c)
}

// completed reports whether an init container has failed for good, or all regular
// containers have finished.
func (p *Pod) completed() bool {
	reached := p.furthestStarted(p.newestSandbox())
	for i, c := range p.containers {
		if c.role == roleInit && i >= reached && p.finished(c) && !p.succeeded(c, c.lastRan()) {
			return true
		}
		if c.role == roleRegular && !p.finished(c) {
			return false
		}
	}
	return true
}

func diedWithSandbox(c *container, r *run) bool {
	return c.role == roleRegular && r == c.lastRan() && r.Stop.Cause == CauseSandboxLost && r.Outcome.Code != 0
}

// lostSandboxForGood reports whether a pod that never restarts has lost its sandbox half-way.
// As with the kubelet, it gets no other.
func (p *Pod) lostSandboxForGood() bool {
	if p.spec.Spec.RestartPolicy != v1.RestartPolicyNever || p.sandboxes.current() != nil || p.anyRun(mayBeAlive) {
		return false
	}
	ran := false
	for _, c := range p.containers {
		r := c.lastRan()
		if r == nil || c.role == roleNotInSpec || c.role == roleEphemeral {
			continue
		}
		if c.role != roleSidecar && p.decideRestart(c, r) != noRestart {
			return false
		}
		ran = true
	}
	return ran
}

func (p *Pod) overBackoffLimit() bool {
	if !p.traits().HasBackoffLimit {
		return false
	}
	limit, err := strconv.ParseUint(p.spec.Annotations[BackoffLimitAnnotation], 10, 32)
	if err != nil {
		return false
	}
	restarts, failed := uint64(0), false
	for _, c := range p.containers {
		if r := c.lastRan(); r != nil && (c.role == roleInit || c.role == roleRegular) {
			restarts += uint64(r.Attempt - min(c.DeliberateRestarts, r.Attempt))
			failed = failed || r.ended() && !p.succeeded(c, r) && !r.replaced() && p.needsStart(c)
		}
	}
	return failed && restarts >= limit
}

// finalPhase returns the phase of a pod that has ended.
func (p *Pod) finalPhase() v1.PodPhase {
	if p.Ending.Phase != "" {
		return p.Ending.Phase
	}
	failed := slices.ContainsFunc(p.containers, func(c *container) bool {
		r := c.lastRan()
		return c.role == roleRegular && (r == nil || r.Outcome.Code != 0 || r.BeforeRestartAll)
	})
	if failed {
		return v1.PodFailed
	}
	return v1.PodSucceeded
}

// String says who stops a container for this cause, and why.
func (c Cause) String() string {
	switch c {
	case CauseCompleted:
		return "the pod's work was over"
	case CauseDeleted:
		return "the pod was deleted"
	case CauseRejected:
		return "the pod was rejected"
	case CauseDeadline:
		return "the pod passed its activeDeadlineSeconds"
	case CauseBackoffLimit:
		return "the pod reached its backoffLimit"
	case CauseTerminalInAPI:
		return "the API server has the pod as finished"
	case CauseEvicted:
		return "the pod was evicted to relieve the node"
	case CauseOverLimit:
		return "the pod was evicted for passing its storage limit"
	case CausePreempted:
		return "the pod made room for a critical one"
	case CauseShutdown:
		return "the node was shutting down"
	case CauseSandboxLost:
		return "its sandbox stopped"
	case CauseRestartAll:
		return "a restart rule restarts all containers"
	case CauseLiveness:
		return "it failed its liveness probe"
	case CauseStartup:
		return "it failed its startup probe"
	case CausePostStart:
		return "its postStart hook failed"
	case CauseImage:
		return "its image was changed"
	case CauseResize:
		return "its new resources need a restart"
	case CauseOperator:
		return "an operator asked for a restart"
	case CauseUnknown:
		return "the runtime lost track of it"
	case CauseUnwanted:
		return "the pod does not ask for it"
	}
	return fmt.Sprintf("of %q", string(c))
}
