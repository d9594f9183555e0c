package cri

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// ForeignDevices returns, in order, the resources that device plugins provided under
// a kubelet. Only its checkpoint tells them from those that an operator made up.
func (b *Backend) ForeignDevices() []v1.ResourceName {
	var names []v1.ResourceName
	// The stock kubelet keeps it under the usual root, whatever its --root-dir.
	for _, root := range []string{b.machine.path("var/lib/kubelet"), b.opts.RootDir} {
		var checkpoint struct {
			Data struct{ RegisteredDevices map[v1.ResourceName][]string }
		}
		text, err := os.ReadFile(filepath.Join(root, "device-plugins", "kubelet_internal_checkpoint"))
		if err == nil && json.Unmarshal(text, &checkpoint) == nil {
			names = slices.AppendSeq(names, maps.Keys(checkpoint.Data.RegisteredDevices))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
