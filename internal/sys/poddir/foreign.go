package poddir

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// ForeignVolumes names the volumes in a pod's directory that only a kubelet can
// set up and take down. Unlike the pod's spec, it tells what is behind a claim.
func (t *Tree) ForeignVolumes(uid types.UID) ([]string, error) {
	ours := []string{pluginEmptyDir, pluginConfigMap, pluginSecret, pluginProjected, pluginDownwardAPI}
	var found []string
	for _, parent := range []string{volumesDir, devicesDir} {
		plugins, err := subdirectories(t.path(uid, parent))
		if err != nil {
			return nil, err
		}
		for _, plugin := range slices.DeleteFunc(plugins, func(name string) bool { return hasDriver(name) || slices.Contains(ours, name) }) {
			volumes, err := readDir(t.path(uid, parent, plugin))
			if err != nil {
				return nil, err
			}
			for _, v := range volumes {
				found = append(found, fmt.Sprintf("volume %s: %s volumes are not supported", v.Name(), strings.TrimPrefix(plugin, "kubernetes.io~")))
			}
		}
	}
	return found, nil
}
