package differ

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

const (
	// eventBurst is how many events of one type the kubelet sends about a pod before it drops nearly all.
	eventBurst = 25
	// throttledEvents begins the fact that a pod has had that many.
	throttledEvents = "throttled."
)

// addEvents adds the reasons of a pod's events. A warning that a mount or a probe has failed
// counts only while that is so: whether a first try comes too early depends on timing.
func addEvents(f facts, pod *v1.Pod, events []v1.Event) {
	sent := map[string]int32{}
	for _, event := range events {
		if sent[event.Type] += event.Count; sent[event.Type] >= eventBurst {
			f[throttledEvents+event.Type] = event.Type
		}
		switch event.Reason {
		case "FailedMount", "FailedCreatePodSandBox":
			if pod == nil || slices.ContainsFunc(containerStatuses(pod), hasRun) || slices.ContainsFunc(containerStatuses(pod), couldNotBeCreated) {
				continue
			}
		case "Unhealthy":
			if pod == nil || !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c v1.ContainerStatus) bool { return c.State.Running != nil && !c.Ready }) {
				continue
			}
		}
		_, container, _ := strings.Cut(strings.TrimSuffix(event.InvolvedObject.FieldPath, "}"), "{")
		f[fmt.Sprintf("event[%s].%s", container, event.Reason)] = event.Type
	}
}

// forgetDroppedEvents takes from keelet's facts the events that the kubelet may have raised too, and dropped.
func forgetDroppedEvents(kubelet, keelet facts) {
	isThrottle := func(path, _ string) bool { return strings.Contains(path, throttledEvents) }
	for path, throttled := range kubelet {
		if isThrottle(path, throttled) {
			maps.DeleteFunc(keelet, func(path, eventType string) bool {
				return strings.Contains(path, "event[") && eventType == throttled && kubelet[path] == ""
			})
		}
	}
	maps.DeleteFunc(kubelet, isThrottle)
	maps.DeleteFunc(keelet, isThrottle)
}
