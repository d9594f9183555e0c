package node

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/core/plugins"
)

const (
	providedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
	attachAnnotation     = "volumes.kubernetes.io/controller-managed-attach-detach"
)

// Description is what the agent knows of its Node without calling the runtime.
type Description struct {
	Name string
	// Labels, Taints and ProviderID apply when the Node is created. The labels that
	// say what and where the machine is also apply at each start.
	Labels     map[string]string
	Taints     []v1.Taint
	ProviderID string
	// ControllerAttaches asks the attach and detach controller to serve the node.
	ControllerAttaches bool
	// ExternalCloud leaves the Node's addresses to a cloud controller. GivenIPs is
	// what the operator asked that to prefer.
	ExternalCloud bool
	GivenIPs      string
	// IPs are the node's addresses. While IPsUnknown is set, the Node keeps those that
	// it has. See [Updater.SetIPs].
	IPs        []netip.Addr
	IPsUnknown bool
	// Port is that of the HTTPS API.
	Port                  int32
	Capacity, Allocatable v1.ResourceList
	System                v1.NodeSystemInfo
	DeclaredFeatures      []string
	// Devices are those of the device plugins, or nil on a node that can have none. See [Updater.SetDevices].
	Devices plugins.DeviceCounts
	// DevicesForgotten says that the last agent's account of its plugins is damaged or missing.
	DevicesForgotten bool
}

// WithIPs returns a copy that has these addresses.
func (d *Description) WithIPs(ips []netip.Addr) *Description {
	changed := *d
	changed.IPs, changed.IPsUnknown = ips, false
	return &changed
}

// Node returns the Node to register. It has no UID and no conditions.
func (d *Description) Node() *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name, Labels: d.initialLabels()},
		Spec:       v1.NodeSpec{Taints: slices.Clone(d.Taints), ProviderID: d.ProviderID},
	}
	if d.ExternalCloud {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule})
	}
	setAnnotation(node, attachAnnotation, "true", d.ControllerAttaches)
	return d.apply(node)
}

func (d *Description) initialLabels() map[string]string {
	labels := map[string]string{v1.LabelHostname: d.Name}
	for _, prefix := range []string{"", "beta."} {
		labels[prefix+v1.LabelOSStable] = d.System.OperatingSystem
		labels[prefix+v1.LabelArchStable] = d.System.Architecture
	}
	maps.Copy(labels, d.Labels)
	return labels
}

// registerAgain returns a copy of a Node from an earlier run, with the fields that each
// start updates. After that, other writers' edits of those fields are kept.
func (d *Description) registerAgain(stored *v1.Node) *v1.Node {
	node, initial := stored.DeepCopy(), d.initialLabels()
	for _, key := range []string{
		v1.LabelHostname, v1.LabelTopologyZone, v1.LabelTopologyRegion, v1.LabelFailureDomainBetaZone, v1.LabelFailureDomainBetaRegion,
		v1.LabelInstanceTypeStable, v1.LabelInstanceType, v1.LabelWindowsBuild, "beta." + v1.LabelOSStable, "beta." + v1.LabelArchStable,
	} {
		if value, given := initial[key]; value != "" {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		} else if given && node.Labels[key] != "" {
			delete(node.Labels, key)
		}
	}
	setAnnotation(node, attachAnnotation, "true", d.ControllerAttaches)
	if d.DevicesForgotten && node.Status.Allocatable != nil {
		d.Devices.WithAbsent(plugins.Advertised(node, true)).ApplyTo(&node.Status, stored.Status.Allocatable)
	}
	return node
}

func setAnnotation(node *v1.Node, key, value string, wanted bool) {
	if wanted {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	} else {
		delete(node.Annotations, key)
	}
}

// apply returns a copy of a Node with the description laid over it.
func (d *Description) apply(stored *v1.Node) *v1.Node {
	node := stored.DeepCopy()
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelOSStable, d.System.OperatingSystem)
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelArchStable, d.System.Architecture)
	d.applyAddresses(node)

	status := &node.Status
	d.applyResources(node)
	runtime := status.NodeInfo.ContainerRuntimeVersion
	status.NodeInfo = d.System
	status.NodeInfo.ContainerRuntimeVersion = runtime
	status.DaemonEndpoints.KubeletEndpoint.Port = d.Port

	// What depends on the runtime stays until that has answered.
	features := slices.Clone(d.DeclaredFeatures)
	status.DeclaredFeatures = withFeature(features, bindMountOptions, slices.Contains(status.DeclaredFeatures, bindMountOptions))
	return node
}

func (d *Description) applyAddresses(node *v1.Node) {
	if d.IPsUnknown && d.GivenIPs != "" {
		return // A cloud controller must not be sent to an address that the host lacks.
	}
	setAnnotation(node, providedIPAnnotation, d.GivenIPs, d.ExternalCloud && d.GivenIPs != "")
	if d.IPsUnknown || d.ExternalCloud && len(node.Status.Addresses) > 0 {
		return
	}
	var addresses []v1.NodeAddress
	for _, ip := range d.IPs {
		addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip.String()})
	}
	addresses = append(addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: d.Name})
	node.Status.Addresses = addresses
}

func (d *Description) applyResources(node *v1.Node) {
	status := &node.Status
	// What others add to the capacity can all be used.
	added, before := v1.ResourceList{}, status.Allocatable
	for name, quantity := range status.Capacity {
		if name != v1.ResourceEphemeralStorage && !strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			added[name] = quantity
		}
	}
	status.Capacity, status.Allocatable = added, maps.Clone(added)
	maps.Copy(status.Capacity, d.Capacity)
	maps.Copy(status.Allocatable, d.Allocatable)
	if d.Devices != nil {
		d.Devices.WithAbsent(plugins.Advertised(node, false)).ApplyTo(status, before)
	}
}

// bindMountOptions is the declared feature that depends on the runtime.
const bindMountOptions = "VolumeBindMountOptions"

// withFeature adds a feature to a list or removes it, and sorts the list, in place.
func withFeature(features []string, name string, declared bool) []string {
	features = slices.DeleteFunc(features, func(feature string) bool { return feature == name })
	if declared {
		features = append(features, name)
	}
	slices.Sort(features)
	return features
}
