package node

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Refresh has the facts read again at once.
func (k *Keeper) Refresh() { wake(k.factsDue) }

// overlay lays all that is set in a reported Node, but its conditions, over a
// Node, in place.
func overlay(node, reported *v1.Node) {
	for key, value := range reported.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for key, value := range reported.Annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	to, from := &node.Status, reported.Status.DeepCopy()
	maps.Copy(to.Capacity, from.Capacity)
	maps.Copy(to.Allocatable, from.Capacity)
	maps.Copy(to.Allocatable, from.Allocatable)
	if len(from.Addresses) > 0 {
		to.Addresses = from.Addresses
	}
	if len(from.Images) > 0 {
		to.Images = from.Images
	}
	to.DaemonEndpoints = cmp.Or(from.DaemonEndpoints, to.DaemonEndpoints)

	info, told := &to.NodeInfo, &from.NodeInfo
	for field, value := range map[*string]string{
		&info.MachineID: told.MachineID, &info.SystemUUID: told.SystemUUID, &info.BootID: told.BootID,
		&info.KernelVersion: told.KernelVersion, &info.OSImage: told.OSImage,
		&info.ContainerRuntimeVersion: told.ContainerRuntimeVersion, &info.KubeletVersion: told.KubeletVersion,
		&info.OperatingSystem: told.OperatingSystem, &info.Architecture: told.Architecture,
	} {
		*field = cmp.Or(value, *field)
	}
}

// reportedConditions returns those that stand in place of the agent's own. No
// report makes a node ready whose runtime is down.
func (f *facts) reportedConditions() []v1.NodeCondition {
	if f.Reported == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.Reported.Status.Conditions), func(c v1.NodeCondition) bool {
		return c.Status == "" || c.Type == v1.NodeReady && f.notReady() != ""
	})
}
