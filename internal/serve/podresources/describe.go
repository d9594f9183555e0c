package podresources

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	apiv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/claims"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// describe gives a pod's sidecars and regular containers.
func (s Server) describe(h ledger.Holder) *apiv1.PodResources {
	pod := &apiv1.PodResources{Name: h.Spec.Name, Namespace: h.Spec.Namespace}
	add := func(c *v1.Container) {
		own := h.Grant.Of(c.Name)
		container := &apiv1.ContainerResources{Name: c.Name, CpuIds: cpusOf(own.CPUSet()), Memory: memoryOf(own.Memory)}
		for _, d := range own.Devices {
			container.Devices = append(container.Devices, devicesOf(d.Resource, d.List)...)
		}
		if s.Claims != nil {
			for _, claim := range s.Claims(h.Spec, c) {
				container.DynamicResources = append(container.DynamicResources, claimOf(claim))
			}
		}
		pod.Containers = append(pod.Containers, container)
	}
	for i := range h.Spec.Spec.InitContainers {
		if c := &h.Spec.Spec.InitContainers[i]; podspec.IsSidecar(c) {
			add(c)
		}
	}
	for i := range h.Spec.Spec.Containers {
		add(&h.Spec.Spec.Containers[i])
	}
	return pod
}

func (s Server) allocatable() *apiv1.AllocatableResourcesResponse {
	all, pools := &apiv1.AllocatableResourcesResponse{CpuIds: cpusOf(s.Placer.AssignableCPUs())}, s.Inventory().Pools
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		all.Devices = append(all.Devices, devicesOf(name, pools[name].Healthy())...)
	}
	if s.Placer.Policy().StaticMemory {
		all.Memory = memoryOf(slices.DeleteFunc(s.Placer.AllocatableMemory(), func(b placement.Block) bool { return b.Bytes == 0 }))
	}
	return all
}

func cpusOf(set cpuset.CPUSet) (ids []int64) {
	for _, id := range set.List() {
		ids = append(ids, int64(id))
	}
	return ids
}

func topologyOf(nodes ...int) *apiv1.TopologyInfo {
	topology := &apiv1.TopologyInfo{}
	for _, id := range nodes {
		topology.Nodes = append(topology.Nodes, &apiv1.NUMANode{ID: int64(id)})
	}
	return topology
}

func memoryOf(blocks []placement.Block) (all []*apiv1.ContainerMemory) {
	for _, b := range blocks {
		all = append(all, &apiv1.ContainerMemory{MemoryType: string(b.Resource), Size: b.Bytes, Topology: topologyOf(b.Nodes...)})
	}
	return all
}

// devicesOf has an entry for each device and each of its NUMA nodes, as the kubelet has.
func devicesOf(resource v1.ResourceName, devices []placement.Device) (all []*apiv1.ContainerDevices) {
	for _, d := range devices {
		if len(d.Nodes) == 0 {
			all = append(all, &apiv1.ContainerDevices{ResourceName: string(resource), DeviceIds: []string{d.ID}})
		}
		for _, node := range d.Nodes {
			all = append(all, &apiv1.ContainerDevices{ResourceName: string(resource), DeviceIds: []string{d.ID}, Topology: topologyOf(node)})
		}
	}
	return all
}

func claimOf(claim claims.Stored) *apiv1.DynamicResource {
	resource := &apiv1.DynamicResource{ClaimName: claim.Name, ClaimNamespace: claim.Namespace}
	for _, driver := range slices.Sorted(maps.Keys(claim.Drivers)) {
		for _, d := range claim.Drivers[driver] {
			device := &apiv1.ClaimResource{DriverName: driver, PoolName: d.Pool, DeviceName: d.Name}
			if d.ShareID != "" {
				device.ShareId = &d.ShareID
			}
			for _, name := range d.CDI {
				device.CdiDevices = append(device.CdiDevices, &apiv1.CDIDevice{Name: name})
			}
			resource.ClaimResources = append(resource.ClaimResources, device)
		}
	}
	return resource
}
