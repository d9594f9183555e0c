package poddir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/volume"
)

// subPathTarget is where a kubelet looks for the sub-path of a container's mount.
// For a claim, volumeName is that of its PersistentVolume.
func (t *Tree) subPathTarget(uid types.UID, volumeName, container string, mount int) string {
	return t.path(uid, subPathsDir, volumeName, container, strconv.Itoa(mount))
}

// mountSubPath mounts the part of the volume at dir that a container's mount asks for, and returns where.
func (t *Tree) mountSubPath(spec backend.ContainerSpec, i int, dir string) (string, error) {
	m := spec.Container.VolumeMounts[i]
	name := cmp.Or(spec.External[m.Name].Name, m.Name)
	if err := CheckNames(spec.Key.Pod, name); err != nil {
		return "", err
	}
	t.shareRoot()
	target := t.subPathTarget(spec.Key.Pod.UID, name, spec.Key.Name, i)
	if holdsFiles(spec.Volumes[m.Name]) && filepath.Clean(m.SubPath) != "." {
		return target, t.bindSnapshot(spec, i, dir, target)
	}
	return target, t.config.Mounter.BindSubPath(dir, m.SubPath, target)
}

// bindSnapshot mounts a snapshot of the part on target. The volume's own files go
// with its next update: a runtime then cannot mount them, and a directory is left empty.
// The snapshot lies outside the volume, where other containers would see it.
func (t *Tree) bindSnapshot(spec backend.ContainerSpec, i int, dir, target string) (err error) {
	m, pod := spec.Container.VolumeMounts[i], spec.Sandbox.Pod
	inMemory := spec.Volumes[m.Name].ConfigMap == nil
	stage := t.path(pod.UID, pluginsDir, pluginConfigMap, m.Name, spec.Key.Name, strconv.Itoa(i))
	if inMemory {
		// Should the agent die meanwhile, a kubelet unmounts whatever is beside the target.
		stage = target + ".new"
	}
	if err := errors.Join(volume.UnmountAndRemove(target), volume.UnmountAndRemove(stage), os.MkdirAll(stage, 0o750)); err != nil {
		return err
	}
	if inMemory {
		// The file system lives on for as long as a part of it is mounted.
		defer func() { err = errors.Join(err, volume.UnmountAndRemove(stage)) }()
		if err := t.mountMemory(t.config.Mounter.MountUnswappable, stage, pod, nil); err != nil {
			return err
		}
	}
	const part = "snapshot"
	if err := volume.Snapshot(dir, m.SubPath, filepath.Join(stage, part)); err != nil {
		return err
	}
	return t.config.Mounter.BindSubPath(stage, part, target)
}

// HasMisnamedSubPaths reports whether sub-paths of a claim lie under the pod's name for it,
// and not under its PersistentVolume's. The first release put them there, where a kubelet
// would never unmount them.
func (t *Tree) HasMisnamedSubPaths(spec backend.VolumeSpec) bool {
	name := spec.Volume.Name
	return spec.PersistentVolume != "" && spec.PersistentVolume != name && exists(t.path(spec.Pod.UID, subPathsDir, name))
}

// RemoveMisnamedSubPaths unmounts them, except for the containers that are created and not
// yet started. One that has started has its own mount. What stays is removed with the pod.
func (t *Tree) RemoveMisnamedSubPaths(spec backend.VolumeSpec, unstarted []string) error {
	pod, name := spec.Pod, spec.Volume.Name
	dir := t.path(pod.UID, subPathsDir, name)
	for _, c := range podspec.Containers(pod) {
		for i, m := range c.VolumeMounts {
			if m.Name != name || slices.Contains(unstarted, c.Name) {
				continue
			}
			if err := volume.UnmountAndRemove(t.subPathTarget(pod.UID, name, c.Name, i)); err != nil {
				return err
			}
		}
		_ = os.Remove(filepath.Join(dir, c.Name)) // It stays if another volume uses it.
	}
	_ = os.Remove(dir) // Likewise.
	return nil
}
