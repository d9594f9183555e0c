package poddir

import (
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// What a pod's directory holds.
const (
	volumesDir    = "volumes"
	devicesDir    = "volumeDevices"
	pluginsDir    = "plugins"
	subPathsDir   = "volume-subpaths"
	containersDir = "containers"
	hostsFile     = "etc-hosts"
	userRangeFile = "userns"
)

// The kubelet's volume plugins, as its directories spell them.
const (
	pluginEmptyDir    = "kubernetes.io~empty-dir"
	pluginConfigMap   = "kubernetes.io~configmap"
	pluginSecret      = "kubernetes.io~secret"
	pluginProjected   = "kubernetes.io~projected"
	pluginDownwardAPI = "kubernetes.io~downward-api"
	pluginLocal       = "kubernetes.io~local-volume"
)

// hasDriver reports whether a driver mounts a plugin's volumes. Only the driver may take them down.
func hasDriver(plugin string) bool {
	return podspec.IsFlexPlugin(plugin) || slices.Contains([]string{"kubernetes.io~csi", "kubernetes.io~nfs", "kubernetes.io~iscsi", "kubernetes.io~fc", pluginLocal}, plugin)
}

// pluginOf returns the plugin of a volume that lives in the pod's directory, or
// nothing for any other.
func pluginOf(v *v1.Volume) string {
	switch {
	case v.EmptyDir != nil:
		return pluginEmptyDir
	case v.ConfigMap != nil:
		return pluginConfigMap
	case v.Secret != nil:
		return pluginSecret
	case v.Projected != nil:
		return pluginProjected
	case v.DownwardAPI != nil:
		return pluginDownwardAPI
	}
	return ""
}

// Supports reports whether [Tree.SetVolume] can set up a volume.
func Supports(v *v1.Volume) bool { return pluginOf(v) != "" || v.HostPath != nil }

// holdsFiles reports whether the agent writes a volume's content.
func holdsFiles(v *v1.Volume) bool { return pluginOf(v) != "" && v.EmptyDir == nil }

// Dir returns a pod's directory.
func (t *Tree) Dir(uid types.UID) string { return t.path(uid) }

func (t *Tree) path(uid types.UID, below ...string) string {
	return filepath.Join(t.config.RootDir, "pods", string(uid), filepath.Join(below...))
}

// Pods returns the pods that have a directory.
func (t *Tree) Pods() ([]types.UID, error) {
	names, err := subdirectories(t.path(""))
	var uids []types.UID
	for _, name := range names {
		if name != "lost+found" { // Where pods/ is a file system of its own.
			uids = append(uids, types.UID(name))
		}
	}
	return uids, err
}

// readyMarker is the file that says that a volume has been set up.
func (t *Tree) readyMarker(uid types.UID, plugin, volume string) string {
	return t.path(uid, pluginsDir, plugin, volume, "ready")
}

// CheckNames refuses an identity that would lead a path out of its directory.
func CheckNames(pod backend.PodRef, names ...string) error {
	// In a path, the pod's name and namespace come with more text around them.
	for _, name := range append(names, string(pod.UID), pod.Namespace+"_"+pod.Name) {
		if !isPathElement(name) {
			return backend.Errorf(backend.ErrPermanent, "%q cannot be the name of a directory", name)
		}
	}
	return nil
}

func isPathElement(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}
