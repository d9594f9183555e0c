package cri

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/cgroup"
)

// addAssigned puts a plugin's devices, mounts and annotations before the pod's own, which so take precedence.
func addAssigned(config *runtimeapi.ContainerConfig, assigned backend.Assigned) {
	resources := config.Linux.Resources
	resources.CpusetCpus, resources.CpusetMems = assigned.CPUs, assigned.MemoryNodes
	for i, d := range assigned.Devices {
		config.Devices = slices.Insert(config.Devices, i, &runtimeapi.Device{HostPath: d.HostPath, ContainerPath: d.ContainerPath, Permissions: d.Permissions})
	}
	for i, m := range assigned.Mounts {
		config.Mounts = slices.Insert(config.Mounts, i, &runtimeapi.Mount{HostPath: m.HostPath, ContainerPath: m.ContainerPath, Readonly: m.ReadOnly})
	}
	for _, name := range assigned.CDIDevices {
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: name})
	}
	own := maps.Clone(config.Annotations)
	maps.Copy(config.Annotations, assigned.Annotations)
	maps.Copy(config.Annotations, own)
}

// SetCPUs implements [backend.Assigner].
func (b *Backend) SetCPUs(ctx context.Context, key backend.ContainerKey, cpus string) error {
	o, err := b.find(ctx, containerKey(key))
	if err != nil {
		return err
	}
	_, err = b.runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: o.id, Linux: &runtimeapi.LinuxContainerResources{CpusetCpus: cpus},
	})
	return err
}

// Pins returns the CPUs and NUMA nodes of the containers that seem to have their own, by pod and
// name. It is for when nothing else says. A container has one CPU's weight for each that is its own.
func (b *Backend) Pins(ctx context.Context) (map[types.UID]map[string]backend.Assigned, error) {
	l, err := b.list(ctx, "")
	if err != nil {
		return nil, err
	}
	pins := map[types.UID]map[string]backend.Assigned{}
	slices.SortFunc(l.containers, func(a, b listed[*runtimeapi.Container]) int { return int(a.attempt) - int(b.attempt) })
	for _, c := range l.containers {
		reply, err := b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.id})
		if hasClass(err, backend.ErrAbsent) {
			continue
		} else if err != nil {
			return nil, err
		}
		resources := reply.GetStatus().GetResources().GetLinux()
		pin := backend.Assigned{MemoryNodes: resources.GetCpusetMems()}
		if cpus, _ := cpuset.Parse(resources.GetCpusetCpus()); resources.GetCpuShares() == cgroup.Shares(int64(cpus.Size())*1000) {
			pin.CPUs = cpus.String()
		}
		if pins[c.pod] == nil {
			pins[c.pod] = map[string]backend.Assigned{}
		}
		pins[c.pod][c.name] = pin
	}
	return pins, nil
}
