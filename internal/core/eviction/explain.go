package eviction

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
)

// explainEviction returns the message of an eviction and the annotations of its event.
// Tools parse both, so they have the kubelet's form.
func explainEviction(t *thresholdState, victim candidate) (string, map[string]string) {
	name, format, pod := t.Signal.resource(), t.Signal.format, victim.Spec
	message := fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. ", name, format(t.minimum), format(t.available))
	if victim.stats == nil {
		return message, nil
	}
	const excess = "%s %s was using %s, request is %v, has larger consumption of %s. "
	annotations := map[string]string{"starved_resource": string(name)}
	var details string
	if name == v1.ResourceMemory && pod.Spec.Resources != nil {
		if request, ok := pod.Spec.Resources.Requests[name]; ok {
			details += fmt.Sprintf(excess, "Pod", pod.Name, format(victim.used), &request, name)
			annotations["offending_pod"], annotations["offending_pod_usage"] = pod.Name, format(victim.used)
		}
	}
	var offenders, usages []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		request := c.Resources.Requests[name]
		if used := containerUsage(victim.stats, c.Name, name); used > quantity.Value(&request) {
			details += fmt.Sprintf(excess, "Container", c.Name, format(used), &request, name)
			offenders, usages = append(offenders, c.Name), append(usages, format(used))
		}
	}
	annotations["offending_containers"], annotations["offending_containers_usage"] = strings.Join(offenders, ","), strings.Join(usages, ",")
	if details == "" {
		details = fmt.Sprintf("The pod was using %s, request is %s. ", format(victim.used), format(victim.requested))
	}
	return message + details, annotations
}

// containerUsage returns a running container's use of memory or of the disk, or zero.
func containerUsage(stats *backend.PodStats, container string, name v1.ResourceName) int64 {
	i := slices.IndexFunc(stats.Containers, func(c backend.ContainerStats) bool { return c.Name == container })
	switch {
	case i >= 0 && name == v1.ResourceMemory && stats.Containers[i].Memory != nil:
		return quantity.FromCounter(stats.Containers[i].Memory.WorkingSet)
	case i >= 0 && name == v1.ResourceEphemeralStorage:
		return quantity.FromCounter(diskUsage(&backend.PodStats{Containers: stats.Containers[i : i+1]}, nil, everything).Used)
	}
	return 0
}
