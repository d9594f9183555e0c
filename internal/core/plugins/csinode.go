package plugins

import (
	"encoding/json"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	nodeIDsAnnotation = "csi.volume.kubernetes.io/nodeid"
	// migratedPlugins are the kubelet's built-in kinds of volume that a CSI driver serves.
	migratedPlugins = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,kubernetes.io/azure-file,kubernetes.io/cinder," +
		"kubernetes.io/gce-pd,kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume"
)

// ApplyToNode gives a Node the drivers' IDs and topology. Labels outlast their drivers, since
// pods and volumes depend on them.
func (r Registered) ApplyToNode(node *v1.Node) {
	ids := map[string]string{}
	if !r.Complete {
		_ = json.Unmarshal([]byte(node.Annotations[nodeIDsAnnotation]), &ids) // What is damaged names no driver.
	}
	for _, driver := range r.Drivers {
		if ids == nil {
			ids = map[string]string{}
		}
		ids[driver.Name] = driver.NodeID
		for key, value := range driver.Topology {
			if _, set := node.Labels[key]; !set {
				metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
			}
		}
	}
	if len(ids) == 0 {
		delete(node.Annotations, nodeIDsAnnotation)
		return
	}
	text, _ := json.Marshal(ids) // Strings always encode.
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, nodeIDsAnnotation, string(text))
}

// NextCSINode returns the next version of a Node's CSINode, which is nil if there is none yet.
// The API server lets only the count of an entry change, so any other change takes two
// versions: the first lacks the entry.
func (r Registered) NextCSINode(stored *storagev1.CSINode, node *v1.Node) *storagev1.CSINode {
	next := stored.DeepCopy()
	if stored == nil {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
		next = &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{owner}}}
	}
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, v1.MigratedPluginsAnnotationKey, migratedPlugins)
	old := next.Spec.Drivers
	next.Spec.Drivers = slices.DeleteFunc(slices.Clone(old), func(entry storagev1.CSINodeDriver) bool {
		return r.Complete || slices.ContainsFunc(r.Drivers, func(p Plugin) bool { return p.Name == entry.Name })
	})
	for _, driver := range r.Drivers {
		entry := storagev1.CSINodeDriver{Name: driver.Name, NodeID: driver.NodeID, TopologyKeys: slices.Sorted(maps.Keys(driver.Topology))}
		if driver.Limit > 0 {
			entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(driver.Limit, math.MaxInt32)))}
		}
		if !slices.ContainsFunc(old, func(was storagev1.CSINodeDriver) bool { return was.Name == entry.Name && !sameIdentity(was, entry) }) {
			next.Spec.Drivers = append(next.Spec.Drivers, entry)
		}
	}
	return next
}

func sameIdentity(a, b storagev1.CSINodeDriver) bool {
	return a.NodeID == b.NodeID && slices.Equal(a.TopologyKeys, b.TopologyKeys)
}

// OwnsCSINode reports whether a CSINode is this Node's, and not that of an earlier one of its name.
func OwnsCSINode(node *v1.Node, stored *storagev1.CSINode) bool {
	return slices.ContainsFunc(stored.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == node.UID })
}
