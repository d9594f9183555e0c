package poddir

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// ReadVolumeFile returns at most limit bytes of a file in one of a pod's emptyDir volumes.
func (t *Tree) ReadVolumeFile(uid types.UID, name, path string, limit int64) ([]byte, error) {
	return volume.ReadFile(t.path(uid, volumesDir, pluginEmptyDir, name), path, limit)
}

// ReadSecretMount returns the files of a container's mount i, if it is of a Secret or projected volume.
func (t *Tree) ReadSecretMount(pod *v1.Pod, c *v1.Container, i int) ([]backend.File, error) {
	m := c.VolumeMounts[i]
	found := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == m.Name && (v.Secret != nil || v.Projected != nil) })
	if found < 0 {
		return nil, nil
	}
	top := t.path(pod.UID, volumesDir, pluginOf(&pod.Spec.Volumes[found]), m.Name)
	if m.SubPath != "" || m.SubPathExpr != "" {
		top = t.subPathTarget(pod.UID, m.Name, c.Name, i)
	}
	return volume.ReadAll(top)
}

// Volume is a volume that lies in a pod's directory.
type Volume struct{ Name, Path string }

// Volumes returns the volumes in a pod's directory, but for those of drivers. With an error, some may be missing.
func (t *Tree) Volumes(uid types.UID) ([]Volume, error) {
	var all []Volume
	plugins, err := t.ownPlugins(uid)
	for _, plugin := range plugins {
		volumes, pluginErr := t.volumesOf(uid, plugin)
		all, err = append(all, volumes...), cmp.Or(err, pluginErr)
	}
	return all, err
}

// EmptyDirs returns a pod's emptyDir volumes.
func (t *Tree) EmptyDirs(uid types.UID) ([]Volume, error) { return t.volumesOf(uid, pluginEmptyDir) }

func (t *Tree) volumesOf(uid types.UID, plugin string) ([]Volume, error) {
	var volumes []Volume
	names, err := subdirectories(t.path(uid, volumesDir, plugin))
	for _, name := range names {
		volumes = append(volumes, Volume{Name: name, Path: t.path(uid, volumesDir, plugin, name)})
	}
	return volumes, err
}

// IsInEmptyDir reports whether the root of a mount, as mountinfo shows it, lies in one of a
// pod's emptyDir volumes. That path is relative to its file system, so only its end is known.
func IsInEmptyDir(mountRoot string, uid types.UID, name string) bool {
	return strings.Contains(mountRoot+"/", "/"+filepath.Join(string(uid), volumesDir, pluginEmptyDir, name)+"/")
}

// OtherPaths returns what containers can write to in a pod's directory, apart from volumes.
func (t *Tree) OtherPaths(uid types.UID) []string {
	return []string{t.path(uid, containersDir), t.path(uid, hostsFile)}
}
