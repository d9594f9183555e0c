package node

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node returns the Node to register. It has no UID and no conditions.
func (d *Description) Node() *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name, Labels: d.Labels},
		Spec:       v1.NodeSpec{Taints: slices.Clone(d.Taints), ProviderID: d.ProviderID},
	}
	if d.ExternalCloud {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule})
	}
	return d.apply(node)
}

// apply returns a copy of a Node with the description laid over it.
func (d *Description) apply(held *v1.Node) *v1.Node {
	node := held.DeepCopy()
	if _, ok := node.Labels[v1.LabelHostname]; !ok {
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelHostname, d.Name)
	}
	for _, prefix := range []string{"", "beta."} {
		node.Labels[prefix+v1.LabelOSStable] = d.System.OperatingSystem
		node.Labels[prefix+v1.LabelArchStable] = d.System.Architecture
	}
	if d.ExternalCloud && d.GivenIPs != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "alpha.kubernetes.io/provided-node-ip", d.GivenIPs)
	}

	status := &node.Status
	if !d.ExternalCloud || len(status.Addresses) == 0 {
		status.Addresses = nil
		for _, ip := range d.IPs {
			status.Addresses = append(status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip.String()})
		}
		status.Addresses = append(status.Addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: d.Name})
	}

	// Extended resources are added to the capacity by others, and can all be used.
	extended := v1.ResourceList{}
	for name, quantity := range status.Capacity {
		if slices.Contains(d.Withdrawn, name) {
			// Zero and not absent, as the kubelet shows a plugin that has gone.
			extended[name] = *resource.NewQuantity(0, resource.DecimalSI)
		} else if strings.Contains(string(name), "/") {
			extended[name] = quantity
		}
	}
	status.Capacity, status.Allocatable = extended, maps.Clone(extended)
	maps.Copy(status.Capacity, d.Capacity)
	maps.Copy(status.Allocatable, d.Allocatable)

	runtime := status.NodeInfo.ContainerRuntimeVersion
	status.NodeInfo = d.System
	status.NodeInfo.ContainerRuntimeVersion = runtime
	status.DaemonEndpoints.KubeletEndpoint.Port = d.Port
	status.DeclaredFeatures = slices.Sorted(slices.Values(d.DeclaredFeatures))
	return node
}
