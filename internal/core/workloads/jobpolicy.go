package workloads

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/manifest"
)

// The back-off before a Job's next try.
const (
	firstRetryDelay = 10 * time.Second
	maxRetryDelay   = 10 * time.Minute
)

// countPods adds the pods that have finished to a Job's counts, and ends it if they decide its result.
// It returns the last that failed, or nil.
func (c *Controller) countPods(j *job) (failed *pod) {
	if j.Spec == nil {
		return nil
	}
	for _, p := range j.Pods {
		if p.Counted || p.Deleted || !p.hasEnded() {
			continue
		}
		p.Counted, c.out.Save = true, true
		if p.succeeded() {
			j.countSuccess(indexOf(p.Pod))
		} else {
			c.countFailure(j, p)
			failed = p
		}
	}
	return failed
}

// retryKey returns the entry of Retries that holds an index's back-off.
func (j *job) retryKey(index int32) int32 {
	if j.Spec.BackoffLimitPerIndex == nil {
		return 0
	}
	return index
}

func (j *job) countSuccess(index int32) {
	delete(j.Retries, j.retryKey(index))
	j.Succeeded++
	if isIndexed(j.Spec) {
		j.CompletedIndexes = j.CompletedIndexes.With(index)
		j.Succeeded = j.CompletedIndexes.Count()
	}
}

func (c *Controller) countFailure(j *job, p *pod) {
	index := indexOf(p.Pod)
	action, why := matchFailurePolicy(j.Spec.PodFailurePolicy, p)
	r := j.Retries[j.retryKey(index)]
	if action != batchv1.PodFailurePolicyActionIgnore {
		j.Failed++
		r.Failures++
	}
	switch limit := j.Spec.BackoffLimitPerIndex; {
	case action == batchv1.PodFailurePolicyActionFailJob:
		c.finishJob(j, Failed, batchv1.JobReasonPodFailurePolicy, why)
	case p.isRejected():
		c.finishJob(j, Failed, p.status.Reason, p.status.Message)
	case p.status.Reason == batchv1.JobReasonBackoffLimitExceeded || j.Failed > *j.Spec.BackoffLimit:
		c.exceedBackoffLimit(j)
	case limit != nil && (action == batchv1.PodFailurePolicyActionFailIndex || r.Failures > *limit):
		j.FailedIndexes = j.FailedIndexes.With(index)
		delete(j.Retries, index)
	case j.Result == "":
		r.Delay = backoff.Next(r.Delay, firstRetryDelay, maxRetryDelay)
		r.At = c.now.Add(r.Delay)
		if j.Retries == nil {
			j.Retries = map[int32]retry{}
		}
		j.Retries[j.retryKey(index)] = r
	}
}

func (c *Controller) exceedBackoffLimit(j *job) {
	c.finishJob(j, Failed, batchv1.JobReasonBackoffLimitExceeded, fmt.Sprintf("its backoffLimit of %d is used up", *j.Spec.BackoffLimit))
}

// matchFailurePolicy returns the action of the first rule that matches a failed pod, and why it does.
func matchFailurePolicy(policy *batchv1.PodFailurePolicy, p *pod) (action batchv1.PodFailurePolicyAction, why string) {
	for i, rule := range ptr.Deref(policy, batchv1.PodFailurePolicy{}).Rules {
		if what := matchFailureRule(rule, p.status); what != "" {
			return rule.Action, fmt.Sprintf("in pod %s %s, which matches rule %d of its podFailurePolicy", p.Pod.Name, what, i)
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}

func matchFailureRule(rule batchv1.PodFailurePolicyRule, status *v1.PodStatus) string {
	for _, pattern := range rule.OnPodConditions {
		if slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == pattern.Type && c.Status == pattern.Status }) {
			return fmt.Sprintf("the condition %s is %s", pattern.Type, pattern.Status)
		}
	}
	codes := rule.OnExitCodes
	if codes == nil {
		return ""
	}
	for _, s := range slices.Concat(status.ContainerStatuses, status.InitContainerStatuses) {
		exit := s.State.Terminated
		if exit == nil || exit.ExitCode == 0 || ptr.Deref(codes.ContainerName, s.Name) != s.Name {
			continue
		}
		if slices.Contains(codes.Values, exit.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
			return fmt.Sprintf("container %s exited with code %d", s.Name, exit.ExitCode)
		}
	}
	return ""
}

// checkEnd gives a Job its result, if it has reached one.
func (c *Controller) checkEnd(j *job) {
	spec, active, failedIndexes := j.Spec, filter(j.Pods, (*pod).isActive), j.FailedIndexes.Count()
	var deadline time.Time
	if spec.ActiveDeadlineSeconds != nil && !j.Started.IsZero() {
		deadline = j.Started.Add(seconds(*spec.ActiveDeadlineSeconds))
	}
	switch {
	case j.Failed > *spec.BackoffLimit || len(active) > 1 && restartsOf(active) > *spec.BackoffLimit:
		c.exceedBackoffLimit(j)
	case spec.MaxFailedIndexes != nil && failedIndexes > *spec.MaxFailedIndexes:
		c.finishJob(j, Failed, batchv1.JobReasonMaxFailedIndexesExceeded, fmt.Sprintf("more than %d indexes have failed", *spec.MaxFailedIndexes))
	case failedIndexes > 0 && failedIndexes+j.Succeeded >= *spec.Completions:
		c.finishJob(j, Failed, batchv1.JobReasonFailedIndexes, fmt.Sprintf("%d of its %d indexes have failed", failedIndexes, *spec.Completions))
	case j.meetsSuccessPolicy():
		c.finishJob(j, Complete, batchv1.JobReasonSuccessPolicy, "")
	case !j.hasPods() && j.Succeeded >= ptr.Deref(spec.Completions, 1):
		c.finishJob(j, Complete, batchv1.JobReasonCompletionsReached, "")
	case !deadline.IsZero() && !c.now.Before(deadline):
		c.finishJob(j, Failed, batchv1.JobReasonDeadlineExceeded, fmt.Sprintf("it ran for its activeDeadlineSeconds of %d", *spec.ActiveDeadlineSeconds))
	default:
		c.wakeAt(deadline)
	}
}

// restartsOf adds up the retries of pods under OnFailure. One pod keeps to the limit by itself.
func restartsOf(pods []*pod) (restarts int32) {
	for _, p := range pods {
		if p.status == nil || p.Pod.Spec.RestartPolicy != v1.RestartPolicyOnFailure {
			continue
		}
		for _, s := range slices.Concat(p.status.InitContainerStatuses, p.status.ContainerStatuses) {
			restarts += s.RestartCount
		}
	}
	return restarts
}

func (j *job) meetsSuccessPolicy() bool {
	if j.Spec.SuccessPolicy == nil || j.Succeeded == 0 {
		return false
	}
	return slices.ContainsFunc(j.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return j.Succeeded >= *rule.SucceededCount
		}
		listed, _ := manifest.ParseIndexes(*rule.SucceededIndexes) // The reader has checked it.
		return len(listed) > 0 && listed.CountIn(j.CompletedIndexes) >= ptr.Deref(rule.SucceededCount, listed.Count())
	})
}
