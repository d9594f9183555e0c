package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// requestsOf returns what a pod takes of the node, including one of the node's pod slots.
func requestsOf(pod *v1.Pod) v1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	if claim := pod.Status.ExtendedResourceClaimStatus; claim != nil {
		// The scheduler has met these with a ResourceClaim, so the Node need not have them.
		for _, mapping := range claim.RequestMappings {
			delete(requests, v1.ResourceName(mapping.ResourceName))
		}
	}
	requests[v1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

func (e *entry) grant(pod *v1.Pod) { e.granted, e.requests = pod, requestsOf(pod) }

// shortage returns the resource or host port that a pod lacks, beside the other pods that
// count.
func (l *Ledger) shortage(e *entry, counts func(*entry) bool) lifecycle.Problem {
	others := l.others(e, counts)
	requests := requestsOf(e.wanted)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		capacity, asked := l.node.Status.Allocatable[name], requests[name]
		if !l.bounded(name) || asked.IsZero() {
			continue
		}
		var used resource.Quantity
		for _, other := range others {
			used.Add(other.requests[name])
		}
		total := used.DeepCopy()
		total.Add(asked)
		if total.Cmp(capacity) > 0 {
			return lifecycle.Problem{
				Reason: "OutOf" + string(name),
				Message: fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d",
					name, amount(name, asked), amount(name, used), amount(name, capacity)),
			}
		}
	}
	return l.portClash(e, counts)
}

// bounded reports whether the node limits a resource. An extended resource that it does not list
// is unlimited, since a scheduler extender may account for it. A plugin's devices are placed
// instead, since the Node's count of them can be out of date.
func (l *Ledger) bounded(name v1.ResourceName) bool {
	if l.inventory.Manages(name) {
		return false
	}
	if _, listed := l.node.Status.Allocatable[name]; listed {
		return true
	}
	if !strings.Contains(string(name), "/") {
		return l.config.ListsAllResources
	}
	return strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix)
}

func (l *Ledger) others(e *entry, counts func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(l.entries), func(other *entry) bool {
		return other == e || other.granted == nil || !counts(other)
	})
}

func (l *Ledger) portClash(e *entry, counts func(*entry) bool) lifecycle.Problem {
	// A pod may have thousands of ports, so they are looked up by number.
	wanted := map[int32][]hostPort{}
	for _, port := range hostPorts(e.wanted) {
		wanted[port.number] = append(wanted[port.number], port)
	}
	if len(wanted) == 0 {
		return lifecycle.Problem{}
	}
	for _, other := range l.others(e, counts) {
		for _, port := range hostPorts(other.granted) {
			if slices.ContainsFunc(wanted[port.number], port.clashes) {
				return lifecycle.Problem{
					Reason:  "NodePorts",
					Message: fmt.Sprintf("host port %d/%s is used by pod %v", port.number, port.protocol, other.id.Ref()),
				}
			}
		}
	}
	return lifecycle.Problem{}
}

// amount is in the kubelet's units: thousandths of a CPU, and otherwise whole ones.
func amount(name v1.ResourceName, q resource.Quantity) int64 {
	if name == v1.ResourceCPU {
		return quantity.Milli(&q)
	}
	return quantity.Value(&q)
}

type hostPort struct {
	ip       string
	protocol v1.Protocol
	number   int32
}

const anyIP = "0.0.0.0"

func (a hostPort) clashes(b hostPort) bool {
	return a.number == b.number && a.protocol == b.protocol && (a.ip == b.ip || a.ip == anyIP || b.ip == anyIP)
}

// hostPorts returns the ports that a pod uses for as long as it runs.
func hostPorts(pod *v1.Pod) []hostPort {
	var ports []hostPort
	add := func(c *v1.Container) {
		for _, p := range c.Ports {
			if p.HostPort > 0 {
				ports = append(ports, hostPort{cmp.Or(p.HostIP, anyIP), cmp.Or(p.Protocol, v1.ProtocolTCP), p.HostPort})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; podspec.IsSidecar(c) {
			add(c)
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	return ports
}
