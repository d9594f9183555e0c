package workloads

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/manifest"
)

// updateStatus works out a workload's status, and reports the changes that its pods do not show.
func (c *Controller) updateStatus(w *workload, blocker *workload) {
	old := w.status
	w.status = c.countReplicas(w)
	s := &w.status
	switch {
	case w.removed:
		return
	case c.awaitsUpgrade(w):
		s.Condition, s.Message = Suspended, "runs only when a template is edited"
	case (w.next != nil || w.isDue()) && blocker != nil:
		s.Condition = Held
		s.Reason, s.Message = whyHeld(blocker)
	case w.Key.Kind == kindCronJob:
		c.describeCronJob(w)
	case w.Key.Kind == kindJob:
		describeJob(w)
	default:
		c.describeReplicas(w)
	}
	if w.spec == nil && s.Message == "" {
		s.Message = "waits for its manifest to be valid"
	}
	if c.record.Stopping || s.Condition == old.Condition && s.Reason == old.Reason {
		return
	}
	switch {
	case s.Condition == Held:
		c.report(w, "%s", s.Message)
	case s.Condition == Failed && w.Key.Kind != kindPod:
		c.report(w, "has failed: %s: %s", s.Reason, s.Message)
	case s.Condition == Complete && old.Condition == Progressing && s.Job != nil && s.Job.Succeeded+s.Job.Failed > 1:
		c.report(w, "is complete: %d succeeded, %d failed", s.Job.Succeeded, s.Job.Failed)
	}
}

// whyHeld gives a reason only if what is waited for has failed.
func whyHeld(blocker *workload) (reason, message string) {
	what := blocker.Key.String()
	if blocker.Order.Hook {
		what = "the hook " + what
	}
	switch blocker.status.Condition { //nolint:exhaustive // Any other may still change by itself.
	case Held:
		return blocker.status.Reason, blocker.status.Message
	case Failed:
		return "HeldByFailure", "is held back by " + what + ", which has failed"
	}
	return "", "waits for " + what
}

func (c *Controller) countReplicas(w *workload) Status {
	s, isAvailable := Status{Key: w.Key, Wanted: w.Replicas, Condition: Progressing}, c.availableIn(w)
	if spec := cmp.Or(w.spec, w.next); spec != nil {
		s.Wanted = spec.Replicas
	}
	for p := range w.allPods() {
		s.Pods = append(s.Pods, PodStatus{
			Name: p.Pod.Name, UID: p.Pod.UID, Ready: p.isReady(), Updated: w.isUpdated(p), Terminating: p.isTerminating(), Finished: p.hasEnded(),
		})
		if p.isActive() && w.isUpdated(p) {
			s.Updated++
		}
		if p.isReady() {
			s.Ready++
			c.wakeAt(w.availableAt(p))
		}
		if isAvailable(p) {
			s.Available++
		}
	}
	if len(w.Jobs) > 0 {
		s.Job = w.Jobs[len(w.Jobs)-1].describe()
	}
	return s
}

func (j *job) describe() *JobStatus {
	s := &JobStatus{
		Name: j.Name, Completions: 1, Active: count(j.Pods, (*pod).isActive), Succeeded: j.Succeeded, Failed: j.Failed,
		Condition: Progressing, Started: j.Started,
	}
	if j.Spec != nil {
		s.Completions = ptr.Deref(j.Spec.Completions, 1)
	}
	if j.isOver() {
		s.Condition, s.Finished = j.Result, j.Finished
	} else if j.Result == "" && j.Spec != nil && (*j.Spec.Suspend || *j.Spec.Parallelism == 0) {
		s.Condition = Suspended
	}
	return s
}

func describeJob(w *workload) {
	if s := &w.status; s.Job != nil {
		s.Condition, s.Reason, s.Message = s.Job.Condition, w.Jobs[0].Reason, w.Jobs[0].Message
	}
}

func (c *Controller) describeCronJob(w *workload) {
	s := &w.status
	s.Condition, s.LastSchedule = Suspended, w.LastSchedule
	if w.spec != nil && !isSuspended(w.spec.From) {
		s.Condition, s.NextSchedule = Scheduled, c.nextSchedule(w)
	}
}

func (c *Controller) describeReplicas(w *workload) {
	s, replicas := &w.status, w.replicas()
	if w.spec == nil {
		s.Wanted = int32(len(replicas))
	}
	isOver := func(p *pod) bool { return w.isUpdated(p) && (p.isRejected() || w.Key.Kind == kindPod && p.hasEnded()) }
	if i := slices.IndexFunc(replicas, isOver); i >= 0 {
		s.Condition, s.Reason, s.Message = Failed, replicas[i].status.Reason, replicas[i].status.Message
		if replicas[i].succeeded() {
			s.Condition = Complete
		}
		return
	}
	outdated := count(replicas, w.isOutdated)
	if w.spec != nil && w.Key.Kind == kindStatefulSet {
		outdated = count(w.updatable(w.ordinals()), w.isOutdated)
	}
	switch {
	case w.spec != nil && w.spec.strategy.paused:
		s.Condition, s.Reason = Suspended, "DeploymentPaused"
	case w.RolledBack != "":
		s.Condition, s.Reason = Failed, "RolledBack"
		s.Message = w.RolledBack + ", so the last good template runs until an edit or a restart"
	case w.runsToCompletion(): // It may yet fail, however ready it is.
	case outdated == 0 && s.Available == s.Wanted && len(replicas) == int(s.Wanted):
		s.Condition, w.rolledOut = Ready, true
	case c.isPastProgressDeadline(w): // It goes on all the same.
		s.Condition, s.Reason, s.Message = Failed, "ProgressDeadlineExceeded", w.noProgress()
	}
}

func (w *workload) noProgress() string {
	return fmt.Sprintf("its rollout has made no progress for %v", w.spec.strategy.progressDeadline)
}

// isPastProgressDeadline reports whether a rollout has stood still for too long, and asks for a step when it will have.
func (c *Controller) isPastProgressDeadline(w *workload) bool {
	if w.spec == nil || w.spec.strategy.progressDeadline == 0 || w.rolledOut {
		return false
	}
	last := w.Progress
	for _, p := range w.Pods {
		if p.awaited {
			return false
		}
		if changed := readyCondition(p.status).LastTransitionTime.Time; w.isUpdated(p) && changed.After(last) {
			last = changed
		}
	}
	deadline := last.Add(w.spec.strategy.progressDeadline)
	c.wakeAt(deadline)
	return !c.now.Before(deadline)
}

// result returns Complete or Failed for a Job or a Pod that has ended, and otherwise "".
func (w *workload) result() Condition {
	if w.Key.Kind == kindJob && len(w.Jobs) == 1 && w.Jobs[0].Revision == w.Revision && w.Jobs[0].isOver() {
		return w.Jobs[0].Result
	}
	replicas := filter(w.replicas(), w.isUpdated)
	switch {
	case w.Key.Kind != kindPod || len(replicas) == 0 || !replicas[0].hasEnded():
		return ""
	case replicas[0].succeeded():
		return Complete
	}
	return Failed
}

func (c *Controller) isFinished() bool {
	hasRun := false
	for _, w := range c.record.Workloads {
		for p := range w.allPods() {
			if !p.hasEnded() {
				return false
			}
			hasRun = true
		}
		if !c.record.Stopping && w.willMakePods() {
			return false
		}
		hasRun = hasRun || slices.ContainsFunc(w.Jobs, func(j *job) bool { return j.Serial > 0 })
	}
	return hasRun || c.record.Stopping
}

// willMakePods reports whether a workload whose pods have all ended is still waiting for something.
func (w *workload) willMakePods() bool {
	// A Job that was suspended halfway would lose its counts if the run ended.
	if slices.ContainsFunc(w.Jobs, func(j *job) bool { return j.Result == "" && (j.Serial > 0 || j.describe().Condition == Progressing) }) {
		return true
	}
	if w.Key.Kind == kindCronJob {
		return w.spec != nil && !isSuspended(w.spec.From) || w.spec == nil && w.next == nil
	}
	return w.Key.Kind != kindPod && slices.ContainsFunc(w.Pods, func(p *pod) bool { return !p.Deleted && !p.isRejected() })
}

// Unsuccessful returns the workloads that make a finished run a failure: those that failed or
// were held back, and those that the end of the run left without pods that succeeded.
func (c *Controller) Unsuccessful() (keys []manifest.Key) {
	for _, w := range c.record.Workloads {
		if !w.removed && !w.hasSucceeded() {
			keys = append(keys, w.Key)
		}
	}
	return keys
}

func (w *workload) hasSucceeded() bool {
	var stopped int32
	for p := range w.allPods() {
		if p.interrupted && !p.succeeded() {
			return false
		}
		if p.interrupted {
			stopped++
		}
	}
	switch s := w.status; {
	case s.Condition == Held:
		return false
	case s.Condition == Suspended || w.Key.Kind == kindCronJob:
		return true
	case w.result() != "":
		return w.result() == Complete
	case w.Key.Kind == kindJob:
		return s.Job != nil && s.Job.Succeeded+stopped >= s.Job.Completions
	default:
		return len(w.replicas()) == 0 && (stopped > 0 || s.Wanted == 0)
	}
}
