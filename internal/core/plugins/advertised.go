package plugins

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// A Node outlives its machine's disk, and its managedFields say who advertised each extended
// resource. A node agent advertises only those of device plugins.

// Advertised returns the extended resources that a node agent has put in a Node's capacity. With
// orUnknown it adds those that have no writer, as when the Node was created with them.
func Advertised(node *v1.Node, orUnknown bool) []v1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(node.Status.Capacity)), func(name v1.ResourceName) bool {
		if !podspec.IsExtended(name) {
			return true
		}
		writers := capacityWriters(node, name)
		return len(writers) == 0 && !orUnknown || slices.ContainsFunc(writers, func(w string) bool { return w != "keelet" && w != "kubelet" })
	})
}

// Awaited returns the resources that a Node shows as zero for want of their plugins.
func Awaited(node *v1.Node) []v1.ResourceName {
	return slices.DeleteFunc(Advertised(node, true), func(name v1.ResourceName) bool {
		capacity := node.Status.Capacity[name]
		return !capacity.IsZero()
	})
}

// WithAbsent returns the counts with a zero for each of some resources that they lack.
func (counts DeviceCounts) WithAbsent(names []v1.ResourceName) DeviceCounts {
	all := DeviceCounts{}
	for _, name := range names {
		all[name] = DeviceCount{}
	}
	maps.Copy(all, counts)
	return all
}

func capacityWriters(node *v1.Node, name v1.ResourceName) (managers []string) {
	for _, entry := range node.ManagedFields {
		var fields struct {
			Status struct {
				Capacity map[v1.ResourceName]struct{} `json:"f:capacity"`
			} `json:"f:status"`
		}
		if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		if _, wrote := fields.Status.Capacity["f:"+name]; wrote {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}
