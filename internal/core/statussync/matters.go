package statussync

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Matters reports whether a pod's lifecycle must be told of the change from one API copy
// to the next. Most changes are echoes of the agent's own writes, and do not matter.
func Matters(old, pod *v1.Pod) bool {
	return deletionChanged(old, pod) || becameTerminal(old, pod) || becameUnready(old, pod) ||
		gateChanged(old, pod) || edited(old, pod)
}

func deletionChanged(old, pod *v1.Pod) bool {
	return !old.DeletionTimestamp.Equal(pod.DeletionTimestamp) ||
		!equality.Semantic.DeepEqual(old.DeletionGracePeriodSeconds, pod.DeletionGracePeriodSeconds)
}

// becameTerminal is also true of the agent's own write, which is how the lifecycle learns
// that the phase is stored.
func becameTerminal(old, pod *v1.Pod) bool {
	return podspec.Terminal(pod.Status.Phase) && old.Status.Phase != pod.Status.Phase
}

func becameUnready(old, pod *v1.Pod) bool {
	return condition(pod, v1.PodReady) == v1.ConditionFalse && condition(old, v1.PodReady) != v1.ConditionFalse
}

func gateChanged(old, pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate v1.PodReadinessGate) bool {
		return condition(old, gate.ConditionType) != condition(pod, gate.ConditionType)
	})
}

func edited(old, pod *v1.Pod) bool {
	return !maps.Equal(old.Labels, pod.Labels) || !maps.Equal(old.Annotations, pod.Annotations) ||
		old.Generation != pod.Generation || !same(&old.Spec, &pod.Spec)
}

func condition(pod *v1.Pod, kind v1.PodConditionType) v1.ConditionStatus {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c.Status
		}
	}
	return ""
}
