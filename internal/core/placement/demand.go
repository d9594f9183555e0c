package placement

import (
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/quantity"
)

// demand is what a container, or a pod as a whole, must be given.
type demand struct {
	container string
	// init is set for an init container that is no sidecar. It ends before the next one starts.
	init bool
	// amounts has whole CPUs, bytes of memory and huge pages, and devices. None is zero.
	amounts map[v1.ResourceName]uint64
}

func (d demand) cpus() int { return d.count(v1.ResourceCPU) }

// count is bounded, so that it fits an int and sums of it do too.
func (d demand) count(name v1.ResourceName) int { return int(min(d.amounts[name], math.MaxInt32)) }

func (d demand) names(of func(v1.ResourceName) bool) []v1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.amounts)), func(name v1.ResourceName) bool { return !of(name) })
}

func (d demand) memory() []v1.ResourceName  { return d.names(podspec.IsMemory) }
func (d demand) devices() []v1.ResourceName { return d.names(podspec.IsExtended) }

// demandsOf returns those of a pod's containers, in start order, for the resources that are managed.
func demandsOf(pod *v1.Pod, managed func(v1.ResourceName) bool) (all []demand) {
	pinned := backend.QOSClass(pod) == v1.PodQOSGuaranteed && !resourcehelper.IsPodLevelResourcesSet(pod)
	add := func(c *v1.Container, init bool) {
		d := demand{container: c.Name, init: init, amounts: map[v1.ResourceName]uint64{}}
		// For these resources the requests are the limits.
		for name, amount := range c.Resources.Limits {
			wholeCPUs := name == v1.ResourceCPU && quantity.Milli(&amount)%1000 == 0
			device := podspec.IsExtended(name) && !podspec.ComesFromClaim(pod, c.Name, name)
			if (device || pinned && (wholeCPUs || podspec.IsMemory(name))) && amount.Sign() > 0 && managed(name) {
				d.amounts[name] = uint64(quantity.Value(&amount))
			}
		}
		all = append(all, d)
	}
	for i := range pod.Spec.InitContainers {
		c := &pod.Spec.InitContainers[i]
		add(c, !podspec.IsSidecar(c))
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i], false)
	}
	return all
}

// effective returns the most that the containers need at any one time.
func effective(containers []demand) demand {
	lasting, most := map[v1.ResourceName]uint64{}, map[v1.ResourceName]uint64{}
	for _, d := range containers {
		for name, amount := range d.amounts {
			now := min(lasting[name]+amount, math.MaxInt64)
			most[name] = max(most[name], now)
			if !d.init {
				lasting[name] = now
			}
		}
	}
	return demand{amounts: most}
}

// demands returns those that this machine's policy and the plugins serve.
func (p *Placer) demands(pod *v1.Pod, inventory Inventory) []demand {
	return demandsOf(pod, func(name v1.ResourceName) bool {
		switch {
		case name == v1.ResourceCPU:
			return p.policy.StaticCPUs
		case podspec.IsMemory(name):
			return p.policy.StaticMemory
		}
		return inventory.Manages(name)
	})
}

// Needs reports whether a pod asks for anything that must be placed.
func (p *Placer) Needs(pod *v1.Pod, inventory Inventory) bool {
	return len(effective(p.demands(pod, inventory)).amounts) > 0
}
