package lifecycle

import (
	"fmt"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// BackoffLimitAnnotation holds the number of restarts after which a failure ends
// a pod with [podspec.Traits.HasBackoffLimit]. It stands in for the Job controller.
const BackoffLimitAnnotation = "keelet.io/backoff-limit"

// gracePeriod returns the pod's terminationGracePeriodSeconds.
func (p *Pod) gracePeriod() time.Duration {
	if grace := p.spec.Spec.TerminationGracePeriodSeconds; grace != nil {
		return seconds(*grace)
	}
	return v1.DefaultTerminationGracePeriodSeconds * time.Second
}

// deletionGracePeriod returns the grace period that the deletion gave, or else the pod's own.
func (p *Pod) deletionGracePeriod() time.Duration {
	if grace := p.spec.DeletionGracePeriodSeconds; grace != nil {
		return seconds(*grace)
	}
	return p.gracePeriod()
}

// end records the decision to terminate the pod. A second call keeps the first cause, and can
// only make the deadline earlier.
func (p *Pod) end(ending Ending, grace time.Duration) {
	ending.Deadline = p.after(grace)
	if p.ending() {
		p.shortenDeadline(ending.Deadline)
		return
	}
	p.Ending = ending
	p.saveBeforeStatus()
	p.emit(Terminating)
	// A pod in StateInspecting stays there until finishFirstInspection moves it on.
	if p.state == StateActive {
		p.become(StateStopping)
	}
}

func (p *Pod) shortenDeadline(deadline Instant) {
	if p.Ended || deadline >= p.Ending.Deadline {
		return
	}
	p.Ending.Deadline = deadline
	p.requestSave()
}

// endIfSourceAsks ends a pod that is deleted, or whose phase in the API server is terminal.
// It does not wait for the first inspection, so that the grace period counts from the
// moment at which the deletion was first seen.
func (p *Pod) endIfSourceAsks() {
	// An orphan has no spec. Its grace period comes from its containers, in the first inspection.
	graceUnknown := p.orphan() && p.state == StateInspecting
	if p.deleted() && !graceUnknown {
		p.end(Ending{Cause: CauseDeleted}, p.deletionGracePeriod())
	}
	if !p.terminalInAPI() {
		return
	}
	if !p.ending() {
		p.end(Ending{Cause: CauseTerminalInAPI}, p.gracePeriod())
	}
	// A terminal phase never changes, so the one in the API server is the pod's.
	if status := &p.spec.Status; !p.Ended && p.Ending.Phase != status.Phase {
		p.Ending.Phase, p.Ending.Problem = status.Phase, Problem{Reason: status.Reason, Message: status.Message}
	}
}

// terminalInAPI reports whether the API server has the pod as Succeeded or Failed.
func (p *Pod) terminalInAPI() bool {
	return p.fromAPI() && p.specConfirmed && podspec.Terminal(p.spec.Status.Phase)
}

// endIfFinished ends a pod that has nothing more to run.
func (p *Pod) endIfFinished() {
	completed := p.completed()
	switch {
	case completed && !p.anyRun(diedWithSandbox):
		p.end(Ending{Cause: CauseCompleted}, p.gracePeriod())
	case completed || p.lostSandboxForGood():
		p.fail(CauseSandboxLost, "SandboxLost", "The pod's sandbox stopped, and its containers may not restart")
	case p.overBackoffLimit():
		p.fail(CauseBackoffLimit, "BackoffLimitExceeded", "Job has reached the specified backoff limit")
	}
}

// endIfPastActiveDeadline enforces activeDeadlineSeconds.
func (p *Pod) endIfPastActiveDeadline() {
	limit := p.spec.Spec.ActiveDeadlineSeconds
	if limit == nil || !p.Admitted || p.state != StateActive {
		return
	}
	if !p.awaitTime(p.AdmittedAt.Add(seconds(*limit))) {
		return
	}
	p.fail(CauseActiveDeadline, "DeadlineExceeded", "Pod was active on the node longer than the specified deadline")
}

// fail ends the pod with the phase Failed.
func (p *Pod) fail(cause Cause, reason, message string) {
	p.warn(nil, reason, "%s", message)
	p.end(Ending{Cause: cause, Phase: v1.PodFailed, Problem: Problem{Reason: reason, Message: message}}, p.gracePeriod())
}

func (p *Pod) evict(in Evict) {
	if !p.ending() && !p.orphan() {
		p.emit(Event{Type: v1.EventTypeWarning, Reason: in.Reason, Message: clip(in.Message, maxDetail), Annotations: in.Annotations})
	}
	p.end(Ending{Cause: in.Cause, Phase: v1.PodFailed, Problem: in.Problem}, min(p.gracePeriod(), in.MaxGrace))
}

// disrupts reports whether a pod that ends for this cause gets the DisruptionTarget condition,
// which lets a Job not count it as a failure.
func (c Cause) disrupts() bool { return c == CauseEvicted || c == CausePreempted || c == CauseShutdown }

// finished reports whether a container has run and will not run again.
func (p *Pod) finished(c *container) bool {
	r := c.lastRan()
	return r != nil && r.ended() && !p.needsStart(c)
}

// completed reports whether an init container has failed for good, or all regular
// containers have finished.
func (p *Pod) completed() bool {
	furthest := p.furthestStarted(p.newestSandboxAttempt())
	for i, c := range p.containers {
		pendingInit := c.role == roleInit && i >= furthest
		if pendingInit && p.finished(c) && !p.succeeded(c, c.lastRan()) {
			return true
		}
		if c.role == roleRegular && !p.finished(c) {
			return false
		}
	}
	return true
}

// diedWithSandbox reports whether r is a regular container's last run, and failed because its
// sandbox stopped.
func diedWithSandbox(c *container, r *run) bool {
	return c.role == roleRegular && r == c.lastRan() && r.Stop.Cause == CauseSandboxLost && r.Outcome.Code != 0
}

// lostSandboxForGood reports whether a pod that never restarts has lost its sandbox after
// some of its containers ran. As with the kubelet, it gets no other sandbox.
func (p *Pod) lostSandboxForGood() bool {
	if p.spec.Spec.RestartPolicy != v1.RestartPolicyNever || p.sandboxes.current() != nil || p.anyRunMayBeAlive() {
		return false
	}
	ran := false
	for _, c := range p.containers {
		r := c.lastRan()
		if r == nil || !c.startsInOrder() {
			continue
		}
		if c.role != roleSidecar && p.decideRestart(c, r) != noRestart {
			return false
		}
		ran = true
	}
	return ran
}

// overBackoffLimit reports whether a container has failed, and the pod has used up the
// restarts that [BackoffLimitAnnotation] allows.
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
		r := c.lastRan()
		counts := c.role == roleInit || c.role == roleRegular
		if r == nil || !counts {
			continue
		}
		restarts += uint64(r.Attempt - min(c.DeliberateRestarts, r.Attempt))
		crashed := r.ended() && !p.succeeded(c, r) && !r.stoppedForRestart()
		if crashed && p.needsStart(c) {
			failed = true
		}
	}
	return failed && restarts >= limit
}

// finalPhase returns the phase of a pod that has ended.
func (p *Pod) finalPhase() v1.PodPhase {
	if p.Ending.Phase != "" {
		return p.Ending.Phase
	}
	for _, c := range p.containers {
		if c.role != roleRegular {
			continue
		}
		if r := c.lastRan(); r == nil || r.Outcome.Code != 0 || r.BeforeRestartAll {
			return v1.PodFailed
		}
	}
	return v1.PodSucceeded
}

// String completes the sentence "keelet stopped it because".
func (c Cause) String() string {
	switch c {
	case CauseCompleted:
		return "the pod's work was over"
	case CauseDeleted:
		return "the pod was deleted"
	case CauseRejected:
		return "the pod was rejected"
	case CauseActiveDeadline:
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
