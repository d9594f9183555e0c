package manifest

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// maxCronJobName leaves room for the time in its Jobs' names.
const maxCronJobName = 52

func (c *checker) job(j *batchv1.Job) {
	if len(j.Name) > content.LabelValueMaxLength {
		c.errorf("metadata.name", "a Job's name may have at most %d characters", content.LabelValueMaxLength)
	}
	c.jobSpec("spec", &j.Spec)
}

func (c *checker) cronJob(j *batchv1.CronJob) {
	if len(j.Name) > maxCronJobName {
		c.errorf("metadata.name", "a CronJob's name may have at most %d characters", maxCronJobName)
	}
	c.readSchedule(&j.Spec)
	c.optional("spec.concurrencyPolicy", string(j.Spec.ConcurrencyPolicy), among(batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent))
	c.atLeast("spec.startingDeadlineSeconds", deref(j.Spec.StartingDeadlineSeconds), 0)
	c.atLeast("spec.successfulJobsHistoryLimit", int64(*j.Spec.SuccessfulJobsHistoryLimit), 0)
	c.atLeast("spec.failedJobsHistoryLimit", int64(*j.Spec.FailedJobsHistoryLimit), 0)
	c.jobSpec("spec.jobTemplate.spec", &j.Spec.JobTemplate.Spec)
}

func (c *checker) jobSpec(at path, spec *batchv1.JobSpec) {
	c.atLeast(at.field("backoffLimit"), int64(*spec.BackoffLimit), 0)
	c.atLeast(at.field("parallelism"), int64(*spec.Parallelism), 0)
	c.atLeast(at.field("completions"), int64(deref(spec.Completions)), 0)
	c.atLeast(at.field("activeDeadlineSeconds"), deref(spec.ActiveDeadlineSeconds), 0)
	c.atLeast(at.field("ttlSecondsAfterFinished"), int64(deref(spec.TTLSecondsAfterFinished)), 0)
	c.required(at.field("completionMode"), string(*spec.CompletionMode), among(batchv1.NonIndexedCompletion, batchv1.IndexedCompletion))
	policies := []batchv1.PodReplacementPolicy{batchv1.Failed}
	if spec.PodFailurePolicy == nil {
		policies = append(policies, batchv1.TerminatingOrFailed)
	}
	ifSet(c, at.field("podReplacementPolicy"), spec.PodReplacementPolicy, among(policies...))
	c.jobIndexes(at, spec)
	switch policy := spec.Template.Spec.RestartPolicy; {
	case policy == v1.RestartPolicyAlways:
		c.errorf(at.field("template.spec.restartPolicy"), "must be Never or OnFailure in a Job")
	case policy == v1.RestartPolicyOnFailure && spec.PodFailurePolicy != nil:
		c.errorf(at.field("template.spec.restartPolicy"), "must be Never with a podFailurePolicy")
	}
	for i, rule := range deref(spec.PodFailurePolicy).Rules {
		c.failureRule(at.field("podFailurePolicy.rules").index(i), rule, spec)
	}
	c.template(at.field("template"), &spec.Template, nil)
}

// jobIndexes checks the fields that only an indexed Job may have.
func (c *checker) jobIndexes(at path, spec *batchv1.JobSpec) {
	if *spec.CompletionMode != batchv1.IndexedCompletion {
		refuse := func(field string, set bool) {
			if set {
				c.errorf(at.field(field), "needs completionMode: Indexed")
			}
		}
		refuse("backoffLimitPerIndex", spec.BackoffLimitPerIndex != nil)
		refuse("maxFailedIndexes", spec.MaxFailedIndexes != nil)
		refuse("successPolicy", spec.SuccessPolicy != nil)
		return
	}
	if spec.Completions == nil {
		c.errorf(at.field("completions"), "required with completionMode: Indexed")
		return
	}
	if c.unread[at.field("completions")] { // The rest would be compared with 0.
		return
	}
	c.atLeast(at.field("backoffLimitPerIndex"), int64(deref(spec.BackoffLimitPerIndex)), 0)
	if spec.MaxFailedIndexes != nil {
		c.between(at.field("maxFailedIndexes"), int64(*spec.MaxFailedIndexes), 0, int64(*spec.Completions))
		if spec.BackoffLimitPerIndex == nil {
			c.errorf(at.field("maxFailedIndexes"), "needs backoffLimitPerIndex")
		}
	}
	if spec.SuccessPolicy != nil && len(spec.SuccessPolicy.Rules) == 0 {
		c.errorf(at.field("successPolicy.rules"), "required")
	}
	for i, rule := range deref(spec.SuccessPolicy).Rules {
		c.successRule(at.field("successPolicy.rules").index(i), rule, *spec.Completions)
	}
}

func (c *checker) successRule(at path, rule batchv1.SuccessPolicyRule, completions int32) {
	if rule.SucceededIndexes == nil && rule.SucceededCount == nil {
		c.errorf(at, "needs succeededIndexes or succeededCount")
	}
	most := completions
	if rule.SucceededIndexes != nil {
		indexes, ok := ParseIndexes(*rule.SucceededIndexes)
		if !ok || len(indexes) > 0 && indexes[len(indexes)-1].Last >= completions {
			c.errorf(at.field("succeededIndexes"), "%s is not a rising list of indexes below %d, such as 0,2-4", c.quote(*rule.SucceededIndexes), completions)
			return
		}
		most = indexes.Count()
	}
	c.between(at.field("succeededCount"), int64(deref(rule.SucceededCount)), 0, int64(max(most, 0)))
}

func (c *checker) failureRule(at path, rule batchv1.PodFailurePolicyRule, spec *batchv1.JobSpec) {
	c.required(at.field("action"), string(rule.Action), among(batchv1.PodFailurePolicyActionFailJob,
		batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyActionIgnore, batchv1.PodFailurePolicyActionCount))
	if rule.Action == batchv1.PodFailurePolicyActionFailIndex && spec.BackoffLimitPerIndex == nil {
		c.errorf(at.field("action"), "FailIndex needs backoffLimitPerIndex")
	}
	if (rule.OnExitCodes == nil) == (len(rule.OnPodConditions) == 0) {
		c.errorf(at, "needs exactly one of onExitCodes, onPodConditions")
	}
	for i, pattern := range rule.OnPodConditions {
		at := at.field("onPodConditions").index(i)
		c.required(at.field("type"), string(pattern.Type), content.IsLabelKey)
		c.required(at.field("status"), string(pattern.Status), among(v1.ConditionTrue, v1.ConditionFalse, v1.ConditionUnknown))
	}
	if rule.OnExitCodes != nil {
		c.exitCodes(at.field("onExitCodes"), rule.OnExitCodes, &spec.Template.Spec)
	}
}

func (c *checker) exitCodes(at path, codes *batchv1.PodFailurePolicyOnExitCodesRequirement, spec *v1.PodSpec) {
	var names []string
	for _, container := range Containers(spec) {
		names = append(names, container.Name)
	}
	ifSet(c, at.field("containerName"), codes.ContainerName, among(names...))
	c.required(at.field("operator"), string(codes.Operator), among(batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn))
	switch values := codes.Values; {
	case len(values) == 0:
		c.errorf(at.field("values"), "required")
	case !slices.IsSorted(values) || len(slices.Compact(slices.Clone(values))) < len(values):
		c.errorf(at.field("values"), "must be in rising order, with none repeated")
	case codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn && slices.Contains(values, 0):
		c.errorf(at.field("values"), "must not have 0 with the operator In")
	}
}
