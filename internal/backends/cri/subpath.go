package cri

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/volume"
)

// subPathTarget is where a kubelet looks for the sub-path of a container's mount.
// For a claim, volumeName is that of its PersistentVolume.
func (b *Backend) subPathTarget(uid types.UID, volumeName, container string, mount int) string {
	return b.podDir(uid, subPathsDir, volumeName, container, strconv.Itoa(mount))
}

// mountSubPath mounts the part of the volume at dir that a container's mount asks for, and returns where.
func (b *Backend) mountSubPath(spec backend.ContainerSpec, i int, dir string) (string, error) {
	m := spec.Container.VolumeMounts[i]
	name := cmp.Or(spec.PersistentVolumes[m.Name], m.Name)
	if err := checkNames(spec.Key.Pod, name); err != nil {
		return "", err
	}
	b.shareRoot()
	target := b.subPathTarget(spec.Key.Pod.UID, name, spec.Key.Name, i)
	if holdsFiles(spec.Volumes[m.Name]) && filepath.Clean(m.SubPath) != "." {
		return target, b.bindSnapshot(spec, i, dir, target)
	}
	return target, b.machine.bindSubPath(dir, m.SubPath, target)
}

// bindSnapshot mounts a snapshot of the part on target. The volume's own files go
// with its next update: a runtime then cannot mount them, and a directory is left empty.
// The snapshot lies outside the volume, where other containers would see it.
func (b *Backend) bindSnapshot(spec backend.ContainerSpec, i int, dir, target string) (err error) {
	m, pod := spec.Container.VolumeMounts[i], spec.Sandbox.Pod
	inMemory := spec.Volumes[m.Name].ConfigMap == nil
	stage := b.podDir(pod.UID, pluginsDir, pluginConfigMap, m.Name, spec.Key.Name, strconv.Itoa(i))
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
		if err := b.mountMemory(b.machine.mountUnswappable, stage, pod, nil); err != nil {
			return err
		}
	}
	const part = "snapshot"
	if err := volume.Snapshot(dir, m.SubPath, filepath.Join(stage, part)); err != nil {
		return err
	}
	return b.machine.bindSubPath(stage, part, target)
}

// removeMisnamedSubPaths unmounts the sub-paths of a claim that lie under the pod's
// name for it, where the first release put them and a kubelet would never unmount
// them. A container that has started has its own mount. What stays goes with the pod.
func (b *Backend) removeMisnamedSubPaths(ctx context.Context, spec backend.VolumeSpec) {
	pod, name := spec.Pod, spec.Volume.Name
	dir := b.podDir(pod.UID, subPathsDir, name)
	if spec.PersistentVolume == "" || spec.PersistentVolume == name || !exists(dir) {
		return
	}
	l, err := b.list(ctx, pod.UID)
	for _, c := range podspec.Containers(pod) {
		awaitsStart := slices.ContainsFunc(l.containers, func(other listed[*runtimeapi.Container]) bool {
			return other.name == c.Name && other.item.State == runtimeapi.ContainerState_CONTAINER_CREATED
		})
		for i, m := range c.VolumeMounts {
			if err == nil && m.Name == name && !awaitsStart {
				err = volume.UnmountAndRemove(b.subPathTarget(pod.UID, name, c.Name, i))
			}
		}
		_ = os.Remove(filepath.Join(dir, c.Name)) // It stays if another volume uses it.
	}
	_ = os.Remove(dir) // Likewise.
	if err != nil {
		b.opts.Log.Warn("cannot remove the old sub-path mounts of a claim", "pod", backend.RefOf(pod), "volume", name, "error", err)
	}
}
