package podspec

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// IsExtended reports whether a resource is one that a device plugin or an operator adds to a node.
func IsExtended(name v1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix)
}

// HasResourceClaims reports whether a pod gets devices by DRA.
func HasResourceClaims(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
}

// ComesFromClaim reports whether the scheduler has met a container's request for a resource with a ResourceClaim.
func ComesFromClaim(pod *v1.Pod, container string, name v1.ResourceName) bool {
	status := pod.Status.ExtendedResourceClaimStatus
	return status != nil && slices.ContainsFunc(status.RequestMappings, func(m v1.ContainerExtendedResourceRequest) bool {
		return m.ContainerName == container && m.ResourceName == string(name)
	})
}

// IsMemory reports whether a resource is memory, or huge pages of one size.
func IsMemory(name v1.ResourceName) bool {
	return name == v1.ResourceMemory || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}
