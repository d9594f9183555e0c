package ledger

import (
	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// TurnedOff holds the features that a gate has turned off, and that a new pod may therefore not use.
type TurnedOff struct {
	PodResources, RestartAll bool
}

func (off TurnedOff) problem(pod *v1.Pod) lifecycle.Problem {
	switch {
	case off.PodResources && resourcehelper.IsPodLevelResourcesSet(pod):
		return lifecycle.Problem{Reason: "PodLevelResourcesNotSupported", Message: "spec.resources: the feature gate PodLevelResources is off"}
	case off.RestartAll && podspec.MayRestartAll(&pod.Spec):
		return lifecycle.Problem{Reason: "PodFeatureUnsupported", Message: "restartPolicyRules: the feature gate RestartAllContainersOnContainerExits is off"}
	}
	return lifecycle.Problem{}
}
