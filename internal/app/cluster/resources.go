package cluster

import v1 "k8s.io/api/core/v1"

// PodLimits returns the bounds on all pods together. If none is enforced they are those of
// the whole machine, since the pods still need a CPU weight against the host's daemons.
func (n *Node) PodLimits() v1.ResourceList {
	if n.cfg.Enforces("pods") {
		return n.unreserved
	}
	return n.capacity
}

// UnreservedMemory returns the bytes that are not reserved for the host's daemons.
func (n *Node) UnreservedMemory() int64 { return n.unreserved.Memory().Value() }

// AllocatableMemory returns the unreserved memory, less the eviction threshold and huge pages.
func (n *Node) AllocatableMemory() int64 { return n.self.Allocatable.Memory().Value() }

// Pods returns the node's pods, or none before it runs.
func (n *Node) Pods() []*v1.Pod {
	running := n.agent.Load()
	if running == nil {
		return nil
	}
	var pods []*v1.Pod
	for _, p := range running.Pods() {
		pods = append(pods, p.Pod)
	}
	return pods
}
