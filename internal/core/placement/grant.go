package placement

import (
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

// Grant is what a pod has to itself. It is never modified, and nil is the empty one. Its JSON
// form is part of the pod's record, so the tags in this file must never change.
type Grant struct {
	// Containers are in start order. One that has nothing is left out.
	Containers []Assignment `json:"containers"`
}

// Assignment is one container's part of a [Grant].
type Assignment struct {
	Container string `json:"container"`
	// CPUs is a list such as "2-3,6". It is empty for a container on the shared CPUs.
	CPUs    string    `json:"cpus,omitzero"`
	Memory  []Block   `json:"memory,omitzero"`
	Devices []Devices `json:"devices,omitzero"`
}

// Block is memory, or huge pages of one size, on a set of NUMA nodes. That of an init container
// has only the bytes that no later container uses again.
type Block struct {
	Resource v1.ResourceName `json:"resource"`
	Bytes    uint64          `json:"bytes"`
	Nodes    []int           `json:"nodes"`
}

// Devices are a container's of one resource.
type Devices struct {
	Resource v1.ResourceName `json:"resource"`
	// List is empty if an earlier agent gave the container devices, and nothing says which.
	List []Device `json:"list,omitzero"`
	// Allocation is nil until the plugin has been told of them.
	Allocation *Allocation `json:"allocation,omitzero"`
}

// Device is one of a plugin's, with the NUMA nodes that it is attached to, if it names any.
type Device struct {
	ID    string `json:"id"`
	Nodes []int  `json:"nodes,omitzero"`
}

// Allocation is what a plugin said when it was told of a container's devices.
type Allocation struct {
	// Answer is its ContainerAllocateResponse, as it was sent.
	Answer []byte `json:"answer,omitzero"`
	// NoPreStart is set if the plugin is known to need no call before each container.
	NoPreStart bool `json:"noPreStart,omitzero"`
}

// IDs returns the IDs of the devices.
func (d Devices) IDs() []string { return idsOf(d.List) }

func idsOf(devices []Device) (ids []string) {
	for _, device := range devices {
		ids = append(ids, device.ID)
	}
	return ids
}

// All returns the assignments.
func (g *Grant) All() []Assignment {
	if g == nil {
		return nil
	}
	return g.Containers
}

// Of returns a container's assignment, which may have nothing.
func (g *Grant) Of(container string) Assignment {
	if i := slices.IndexFunc(g.All(), func(a Assignment) bool { return a.Container == container }); i >= 0 {
		return g.Containers[i]
	}
	return Assignment{Container: container}
}

// AllDevices visits each container's devices of each resource.
func (g *Grant) AllDevices(yield func(container string, d Devices) bool) {
	for _, a := range g.All() {
		for _, d := range a.Devices {
			if !yield(a.Container, d) {
				return
			}
		}
	}
}

// Pinned returns the containers that have CPUs of their own.
func (g *Grant) Pinned() (containers []string) {
	for _, a := range g.All() {
		if a.CPUs != "" {
			containers = append(containers, a.Container)
		}
	}
	return containers
}

// HasUnknownDevices reports whether a container has devices that nothing names.
func (g *Grant) HasUnknownDevices() bool {
	for _, d := range g.AllDevices {
		if len(d.List) == 0 {
			return true
		}
	}
	return false
}

// WithAllocation returns the grant with a plugin's answer about a container's devices.
func (g *Grant) WithAllocation(container string, resource v1.ResourceName, allocation *Allocation) *Grant {
	return g.changeDevices(func(of string, d *Devices) {
		if of == container && d.Resource == resource {
			d.Allocation = allocation
		}
	})
}

func (g *Grant) changeDevices(change func(container string, d *Devices)) *Grant {
	all := slices.Clone(g.All())
	for i := range all {
		a := &all[i]
		a.Devices = slices.Clone(a.Devices)
		for j := range a.Devices {
			change(a.Container, &a.Devices[j])
		}
	}
	return NewGrant(all)
}

// NewGrant returns the grant of the assignments that have anything.
func NewGrant(all []Assignment) *Grant {
	all = slices.DeleteFunc(slices.Clone(all), func(a Assignment) bool { return a.CPUs == "" && len(a.Memory)+len(a.Devices) == 0 })
	if len(all) == 0 {
		return nil
	}
	return &Grant{all}
}

// Overlay returns a grant with each kind of resource that newer has for a container taken from there.
func (g *Grant) Overlay(newer *Grant) *Grant {
	all := slices.Clone(g.All())
	for _, over := range newer.All() {
		i := slices.IndexFunc(all, func(a Assignment) bool { return a.Container == over.Container })
		if i < 0 {
			all = append(all, over)
			continue
		}
		if over.CPUs != "" {
			all[i].CPUs = over.CPUs
		}
		if len(over.Memory) > 0 {
			all[i].Memory = over.Memory
		}
		// The older may know more of the same devices, such as their plugin's options.
		if len(over.Devices) > 0 && !slices.EqualFunc(all[i].Devices, over.Devices, Devices.covers) {
			all[i].Devices = over.Devices
		}
	}
	if reflect.DeepEqual(all, g.All()) {
		return g
	}
	return NewGrant(all)
}

// covers reports whether d has the same devices as other, and any answer that it has.
func (d Devices) covers(other Devices) bool {
	sameAnswer := other.Allocation == nil || d.Allocation != nil && slices.Equal(d.Allocation.Answer, other.Allocation.Answer)
	return d.Resource == other.Resource && sameAnswer && slices.Equal(slices.Sorted(slices.Values(d.IDs())), slices.Sorted(slices.Values(other.IDs())))
}

// CPUSet returns the container's own CPUs.
func (a Assignment) CPUSet() cpuset.CPUSet {
	set, _ := cpuset.Parse(a.CPUs) // Only a list that parses is stored.
	return set
}

// MemoryNodes returns the NUMA nodes that the container's memory is on, as a list such as "0-1".
func (a Assignment) MemoryNodes() string {
	var nodes []int
	for _, block := range a.Memory {
		nodes = append(nodes, block.Nodes...)
	}
	return cpuset.New(nodes...).String()
}
