package backend

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

// QOSClass returns a pod's class of service: the one in its status, which the
// API server gave it, or else the one that follows from its spec.
func QOSClass(pod *v1.Pod) v1.PodQOSClass {
	switch class := pod.Status.QOSClass; class {
	case v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort:
		return class
	}
	asksAnything, fixed := false, true
	consider := func(r v1.ResourceRequirements) {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			asksAnything = asksAnything || !request.IsZero() || !limit.IsZero()
			fixed = fixed && !limit.IsZero() && request.Equal(limit)
		}
	}
	if resource.IsPodLevelResourcesSet(pod) {
		consider(*pod.Spec.Resources)
	} else {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			consider(c.Resources)
		}
	}
	switch {
	case !asksAnything:
		return v1.PodQOSBestEffort
	case fixed:
		return v1.PodQOSGuaranteed
	}
	return v1.PodQOSBurstable
}
