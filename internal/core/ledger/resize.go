package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// retryResizes decides again about each resize that waits, and tells the pod if the answer has changed.
func (l *Ledger) retryResizes() {
	if l.node == nil {
		return
	}
	for _, e := range l.entries {
		if e.reservation != reserved || !e.confirmed || e.granted == e.wanted {
			continue
		}
		if why := l.resizeProblem(e); why != e.resizeProblem {
			l.grantAndTell(e, why)
		}
	}
}

// grantAndTell gives a pod its wanted spec. If its resize has a problem, it keeps its old resources.
func (l *Ledger) grantAndTell(e *entry, resizeProblem lifecycle.Problem) {
	if resizeProblem.Reason == "" {
		e.grant(e.wanted)
	} else {
		e.grant(withResourcesOf(e.granted, e.wanted))
	}
	e.resizeProblem = resizeProblem
	l.tell(e, lifecycle.Spec{Pod: e.granted, Resize: resizeProblem})
}

// resizeProblem returns why an admitted pod cannot have the resources of its wanted spec now.
func (l *Ledger) resizeProblem(e *entry) lifecycle.Problem {
	if !e.admitted || e.granted == nil || lifecycle.SameResources(e.granted, e.wanted) {
		return lifecycle.Problem{}
	}
	runtime := l.config.Backends[e.id.Backend]
	switch pinned := l.pinnedResize(e); {
	case pinned.Reason != "":
		return pinned
	case !runtime.CanResize:
		return lifecycle.Problem{Reason: v1.PodReasonInfeasible, Message: "the pod's runtime cannot change resources in place"}
	case runtime.changesSwap(e.granted, e.wanted):
		return lifecycle.Problem{Reason: v1.PodReasonInfeasible, Message: "a container that may use swap cannot change its memory request without a restart"}
	case l.node == nil || e.reservation != reserved:
		return lifecycle.Problem{Reason: v1.PodReasonDeferred, Message: "the node's capacity is not known, or the pod is stopping"}
	}
	if why := l.shortage(e, func(*entry) bool { return false }); why.Reason != "" {
		return lifecycle.Problem{Reason: v1.PodReasonInfeasible, Message: why.Message}
	}
	// A node that is over its capacity must still let pods shrink.
	grows := false
	for name, asked := range requestsOf(e.wanted) {
		grows = grows || asked.Cmp(e.requests[name]) > 0
	}
	if why := l.shortage(e, (*entry).usesResources); grows && why.Reason != "" {
		return lifecycle.Problem{Reason: v1.PodReasonDeferred, Message: why.Message}
	}
	return lifecycle.Problem{}
}

// withResourcesOf returns pod with the resources of another spec of it.
func withResourcesOf(from, pod *v1.Pod) *v1.Pod {
	merge := func(from, containers []v1.Container) []v1.Container {
		containers = slices.Clone(containers)
		for i := range min(len(from), len(containers)) {
			containers[i].Resources = from[i].Resources
		}
		return containers
	}
	merged := *pod
	merged.Spec.Resources = from.Spec.Resources
	merged.Spec.InitContainers = merge(from.Spec.InitContainers, pod.Spec.InitContainers)
	merged.Spec.Containers = merge(from.Spec.Containers, pod.Spec.Containers)
	return &merged
}

// changesSwap reports whether a resize would change the swap limit of a running
// container. The limit follows the memory request, and pages that are already in swap
// cannot be taken back.
func (b Backend) changesSwap(from, to *v1.Pod) bool {
	if b.Swaps == nil {
		return false
	}
	before := podspec.Containers(from)
	return slices.ContainsFunc(podspec.Containers(to), func(c *v1.Container) bool {
		i := slices.IndexFunc(before, func(old *v1.Container) bool { return old.Name == c.Name })
		if i < 0 || before[i].Resources.Requests.Memory().Equal(*c.Resources.Requests.Memory()) {
			return false
		}
		restarts := slices.Contains(before[i].ResizePolicy, v1.ContainerResizePolicy{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer})
		return !restarts && (b.Swaps(from, before[i]) || b.Swaps(to, c))
	})
}
