package statussync

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// merge lays the agent's status over the server's copy. No restart count falls
// below the one in restarts. It also names the containers that another writer
// has terminated for good.
func merge(agents *v1.PodStatus, stored *v1.Pod, restarts map[string]int32) (_ *v1.PodStatus, stuck []string) {
	ours, old := agents.DeepCopy(), &stored.Status
	makeValid(ours, stored)
	// Starting from the server's copy keeps every field that is not named below.
	status := *old

	// A terminal phase is never changed, and its reason is never erased.
	if !podspec.Terminal(old.Phase) || ours.Phase == old.Phase && (ours.Reason != "" || old.Reason == "") {
		status.Phase, status.Reason, status.Message = ours.Phase, ours.Reason, ours.Message
	}
	status.StartTime = cmp.Or(old.StartTime, ours.StartTime)
	status.QOSClass = cmp.Or(old.QOSClass, ours.QOSClass)
	if ours.PodIP != "" {
		status.PodIP, status.PodIPs = ours.PodIP, ours.PodIPs
	}
	if ours.HostIP != "" {
		status.HostIP, status.HostIPs = ours.HostIP, ours.HostIPs
	}
	status.AllocatedResources, status.Resources = ours.AllocatedResources, ours.Resources
	status.ObservedGeneration = generation(ours.ObservedGeneration, old.ObservedGeneration, stored)
	status.Conditions = mergeConditions(ours.Conditions, stored)

	status.InitContainerStatuses = ours.InitContainerStatuses
	status.ContainerStatuses = ours.ContainerStatuses
	status.EphemeralContainerStatuses = ours.EphemeralContainerStatuses
	stuck = carryTerminated(&status, stored)
	for _, list := range containerLists(&status) {
		for i := range list {
			list[i].RestartCount = max(list[i].RestartCount, restarts[list[i].Name])
		}
	}
	return &status, stuck
}

// generation never lowers an observed generation, unless it is one that the pod
// has not reached. The server ignores a zero, and mirrors report none.
func generation(ours, old int64, stored *v1.Pod) int64 {
	if ours == 0 || IsMirror(stored) || ours < old && old <= stored.Generation {
		return old
	}
	return ours
}

// AgentOwnsCondition reports whether only the agent writes a type of condition, which must
// then be removed when the agent does not set it.
func AgentOwnsCondition(kind v1.PodConditionType) bool {
	switch kind {
	case v1.PodInitialized, v1.PodReady, v1.ContainersReady, v1.PodReadyToStartContainers,
		v1.PodResizePending, v1.PodResizeInProgress, v1.AllContainersRestarting:
		return true
	}
	return false
}

// mergeConditions keeps the server's order, since writers that each sorted the list would undo one another.
func mergeConditions(ours []v1.PodCondition, stored *v1.Pod) (merged []v1.PodCondition) {
	index := func(list []v1.PodCondition, kind v1.PodConditionType) int {
		return slices.IndexFunc(list, func(c v1.PodCondition) bool { return c.Type == kind })
	}
	merged = slices.Grow(merged, max(len(ours), len(stored.Status.Conditions)))
	for _, old := range stored.Status.Conditions {
		switch i := index(ours, old.Type); {
		case i < 0 && !AgentOwnsCondition(old.Type):
			merged = append(merged, old)
		case i >= 0 && index(merged, old.Type) < 0:
			c := ours[i]
			if c.Status == old.Status && !old.LastTransitionTime.IsZero() {
				c.LastTransitionTime = old.LastTransitionTime
			}
			c.ObservedGeneration = generation(c.ObservedGeneration, old.ObservedGeneration, stored)
			merged = append(merged, c)
		}
	}
	for _, c := range ours {
		if index(merged, c.Type) < 0 {
			c.ObservedGeneration = generation(c.ObservedGeneration, 0, stored)
			merged = append(merged, c)
		}
	}
	return merged
}

func containerLists(status *v1.PodStatus) [3][]v1.ContainerStatus {
	return [...][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses}
}

func allContainers(status *v1.PodStatus) []v1.ContainerStatus {
	lists := containerLists(status)
	return slices.Concat(lists[:]...)
}

func restartCounts(status *v1.PodStatus) (counts map[string]int32) {
	for _, c := range allContainers(status) {
		if c.RestartCount > 0 {
			if counts == nil {
				counts = map[string]int32{}
			}
			counts[c.Name] = c.RestartCount
		}
	}
	return counts
}
