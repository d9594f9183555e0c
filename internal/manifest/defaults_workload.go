package manifest

import (
	"cmp"
	"math"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// defaultWorkload applies the API's defaults for the fields that a controller reads.
func defaultWorkload(object metav1.Object) {
	switch o := object.(type) {
	case *appsv1.Deployment:
		fill(&o.Spec.Replicas, 1)
		fill(&o.Spec.ProgressDeadlineSeconds, 600)
		strategy := &o.Spec.Strategy
		strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
		if strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
			fill(&strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
			fill(&strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"))
			fill(&strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
		}
	case *appsv1.ReplicaSet:
		fill(&o.Spec.Replicas, 1)
	case *v1.ReplicationController:
		fill(&o.Spec.Replicas, 1)
		fill(&o.Spec.Template, v1.PodTemplateSpec{})
		if len(o.Spec.Selector) == 0 {
			o.Spec.Selector = o.Spec.Template.Labels
		}
	case *appsv1.DaemonSet:
		strategy := &o.Spec.UpdateStrategy
		strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
		if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
			fill(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
			fill(&strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0))
			fill(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
		}
	case *appsv1.StatefulSet:
		fill(&o.Spec.Replicas, 1)
		o.Spec.PodManagementPolicy = cmp.Or(o.Spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
		strategy := &o.Spec.UpdateStrategy
		strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateStatefulSetStrategyType)
		if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
			fill(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
			fill(&strategy.RollingUpdate.Partition, 0)
			fill(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
		}
	case *batchv1.Job:
		defaultJob(&o.Spec)
	case *batchv1.CronJob:
		o.Spec.ConcurrencyPolicy = cmp.Or(o.Spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
		fill(&o.Spec.Suspend, false)
		fill(&o.Spec.SuccessfulJobsHistoryLimit, 3)
		fill(&o.Spec.FailedJobsHistoryLimit, 1)
		defaultJob(&o.Spec.JobTemplate.Spec)
	}
}

func defaultJob(spec *batchv1.JobSpec) {
	if spec.Parallelism == nil {
		fill(&spec.Completions, 1)
	}
	fill(&spec.Parallelism, 1)
	if spec.BackoffLimitPerIndex != nil {
		fill(&spec.BackoffLimit, math.MaxInt32)
	}
	fill(&spec.BackoffLimit, 6)
	fill(&spec.CompletionMode, batchv1.NonIndexedCompletion)
	fill(&spec.Suspend, false)
	for _, rule := range deref(spec.PodFailurePolicy).Rules {
		for i, pattern := range rule.OnPodConditions {
			rule.OnPodConditions[i].Status = cmp.Or(pattern.Status, v1.ConditionTrue)
		}
	}
}
