package placement

import (
	v1 "k8s.io/api/core/v1"
)

// Adopt returns the grant of a pod that has no record, from what the kubelet's checkpoints or the
// runtime say of it. It drops what the spec does not ask for. A block that has only its nodes stands
// for all of the container's memory. An extended resource that it lacks stands for unknown devices if it is lost.
func Adopt(pod *v1.Pod, found *Grant, lost func(v1.ResourceName) bool) *Grant {
	pl := &plan{}
	for _, d := range demandsOf(pod, func(v1.ResourceName) bool { return true }) {
		was, a := found.Of(d.container), Assignment{Container: d.container}
		if was.CPUSet().Size() == d.cpus() {
			a.CPUs = was.CPUs
		}
		if len(was.Memory) > 0 {
			for _, name := range d.memory() {
				block := Block{Resource: name, Bytes: d.amounts[name], Nodes: was.Memory[0].Nodes}
				pl.reuse(block)
				a.Memory = append(a.Memory, block)
			}
		}
		for _, name := range d.devices() {
			if devices, known := was.devicesOf(name, d.count(name)); known || lost(name) {
				a.Devices = append(a.Devices, devices)
			}
		}
		if d.init {
			pl.initContainers = append(pl.initContainers, len(pl.assigned))
		}
		pl.assigned = append(pl.assigned, a)
	}
	return NewGrant(pl.assigned)
}

func (a Assignment) devicesOf(name v1.ResourceName, count int) (_ Devices, known bool) {
	for _, d := range a.Devices {
		if d.Resource == name && len(d.List) == count {
			return d, true
		}
	}
	return Devices{Resource: name}, false
}
