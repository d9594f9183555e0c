package statussync

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Matters reports whether the step from one API copy of a pod to the next is news
// to the pod's lifecycle. Most steps are echoes of the agent's own writes.
func Matters(old, pod *v1.Pod) bool {
	gateChanged := func(gate v1.PodReadinessGate) bool {
		return condition(old, gate.ConditionType) != condition(pod, gate.ConditionType)
	}
	return !old.DeletionTimestamp.Equal(pod.DeletionTimestamp) ||
		!equality.Semantic.DeepEqual(old.DeletionGracePeriodSeconds, pod.DeletionGracePeriodSeconds) ||
		// The agent's own terminal phase too: that is how it learns that it is stored.
		podspec.Terminal(pod.Status.Phase) && old.Status.Phase != pod.Status.Phase ||
		condition(pod, v1.PodReady) == v1.ConditionFalse && condition(old, v1.PodReady) != v1.ConditionFalse ||
		slices.ContainsFunc(pod.Spec.ReadinessGates, gateChanged) ||
		!maps.Equal(old.Labels, pod.Labels) || !maps.Equal(old.Annotations, pod.Annotations) ||
		old.Generation != pod.Generation || !equality.Semantic.DeepEqual(&old.Spec, &pod.Spec)
}

func condition(pod *v1.Pod, kind v1.PodConditionType) v1.ConditionStatus {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c.Status
		}
	}
	return ""
}
