package cluster

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/sys/machine"
)

// describe works out what the node has, and what of it pods may use.
func (n *Node) describe(ctx context.Context) error {
	cfg := n.cfg
	capacity, err := n.machine.Capacity()
	if err != nil {
		return err
	}
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, machine.PID} {
		reserved, has := cfg.SystemReserved[name].DeepCopy(), capacity[name]
		reserved.Add(cfg.KubeReserved[name])
		if reserved.Cmp(has) > 0 {
			return fmt.Errorf("systemReserved and kubeReserved take %v of %s, but the node has only %v", &reserved, name, &has)
		}
	}
	n.capacity, n.unreserved = capacity.DeepCopy(), machine.Less(capacity, cfg.SystemReserved, cfg.KubeReserved)

	pods := int64(cfg.MaxPods)
	if cfg.PodsPerCore > 0 {
		pods = min(pods, int64(cfg.PodsPerCore)*capacity.Cpu().Value())
	}
	thresholds := v1.ResourceList{
		v1.ResourceMemory:           *resource.NewQuantity(cfg.EvictionHard[eviction.MemoryAvailable].Of(capacity.Memory().Value()), resource.BinarySI),
		v1.ResourceEphemeralStorage: *resource.NewQuantity(cfg.EvictionHard[eviction.NodeFSAvailable].Of(capacity.StorageEphemeral().Value()), resource.BinarySI),
	}
	if cfg.AllocatableIgnoresEviction {
		thresholds = nil
	}
	allocatable := machine.Less(n.unreserved, thresholds, machine.HugePages(capacity))
	for _, list := range []v1.ResourceList{capacity, allocatable} {
		list[v1.ResourcePods] = *resource.NewQuantity(pods, resource.DecimalSI)
		delete(list, machine.PID)
		if !cfg.LocalStorageCapacityIsolation {
			delete(list, v1.ResourceEphemeralStorage)
		}
	}

	n.self = node.Description{
		Name: cfg.NodeName, Labels: cfg.NodeLabels, Taints: cfg.RegisterWithTaints, ProviderID: cfg.ProviderID,
		ExternalCloud: cfg.Cloud == "external", ControllerAttaches: cfg.EnableControllerAttachDetach, Port: cfg.Port,
		Capacity: capacity, Allocatable: allocatable, System: n.machine.System(),
	}
	n.describeAddresses(ctx)
	return nil
}
