package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/volume"
)

// SetVolume implements [backend.Backend].
func (b *Backend) SetVolume(ctx context.Context, spec backend.VolumeSpec) (err error) {
	if observer, began := b.opts.ObserveVolumes, time.Now(); observer != nil {
		defer func() { observer.VolumeSet(spec, time.Since(began), err) }()
	}
	pod, v := spec.Pod, spec.Volume
	if err := checkNames(backend.RefOf(pod), v.Name); err != nil {
		return err
	}
	return exclusivelyDo(ctx, b, volumeKey(pod.UID, v.Name), func(ctx context.Context) error {
		switch {
		case v.EmptyDir != nil:
			return retryable(b.setEmptyDir(pod, v))
		case holdsFiles(v):
			return retryable(b.setFiles(spec))
		case v.HostPath != nil:
			b.removeMisnamedSubPaths(ctx, spec)
			return retryable(b.setHostPath(ctx, spec))
		case v.Image != nil: // The runtime mounts it.
			return nil
		}
		return unsupportedVolume(fmt.Sprintf("spec.volumes[%s]", v.Name), v)
	})
}

func (b *Backend) setEmptyDir(pod *v1.Pod, v *v1.Volume) error {
	dir, marker := b.podDir(pod.UID, volumesDir, pluginEmptyDir, v.Name), b.readyMarker(pod.UID, pluginEmptyDir, v.Name)
	medium := v.EmptyDir.Medium
	// Once it is set up, its mode and content are the pod's business.
	if mounted, err := volume.IsFileSystemRoot(dir); err == nil && (mounted || medium == v1.StorageMediumDefault) && exists(marker) {
		return nil
	}
	err := os.MkdirAll(dir, 0o750)
	mode := uint32(0o777)
	switch {
	case err != nil, medium == v1.StorageMediumDefault:
	case medium == v1.StorageMediumMemory:
		mode = memoryMode
		err = b.mountMemory(b.machine.mountMemory, dir, pod, v.EmptyDir.SizeLimit)
	default:
		var pageSize int64
		if pageSize, err = hugePageSizeFor(pod, medium); err == nil {
			b.shareRoot()
			err = volume.MountHugePages(dir, pageSize)
		}
	}
	if err != nil {
		return err
	}
	if v.EmptyDir.Mode != nil {
		mode = uint32(*v.EmptyDir.Mode) & 0o1777
	}
	if err := volume.SetAccess(dir, mode, podSecurity(pod).FSGroup); err != nil {
		return err
	}
	return ensureFile(marker, 0o644)
}

// memoryMode is that of a new tmpfs.
const memoryMode = 0o1777

// mountMemory makes a mount that is no larger than the pod could fill.
func (b *Backend) mountMemory(mount func(dir string, size int64) error, dir string, pod *v1.Pod, limit *resource.Quantity) error {
	bounds := []int64{b.opts.Allocatable.Memory().Value(), b.opts.Memory.Allocatable, b.podLimits(pod).Memory}
	if limit != nil {
		bounds = append(bounds, quantity.Value(limit))
	}
	size := b.machine.memory
	for _, bound := range bounds {
		if bound > 0 {
			size = min(size, bound)
		}
	}
	b.shareRoot()
	err := mount(dir, size)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (a volume that is kept in memory needs keelet to run as root)", err)
	}
	return err
}

// hugePageSizeFor returns the one size, among those that the pod requests, that
// fits the medium.
func hugePageSizeFor(pod *v1.Pod, medium v1.StorageMedium) (int64, error) {
	named, isSized := strings.CutPrefix(string(medium), string(v1.StorageMediumHugePagesPrefix))
	if !isSized && medium != v1.StorageMediumHugePages {
		return 0, backend.Errorf(backend.ErrPermanent, "emptyDir.medium %q is not known", medium)
	}
	var sizes []int64
	for size := range hugePages(podRequests(pod)) {
		if !isSized || size == pageSize(named) {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) != 1 {
		return 0, backend.Errorf(backend.ErrPermanent, "emptyDir.medium %s needs the pod to request huge pages of exactly one such size", medium)
	}
	return sizes[0], nil
}

func (b *Backend) setFiles(spec backend.VolumeSpec) error {
	pod, v := spec.Pod, spec.Volume
	dir := b.podDir(pod.UID, volumesDir, pluginOf(v), v.Name)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	mode := uint32(0o777)
	if v.ConfigMap == nil { // All others may hold secrets, which must not reach a disk.
		mode = memoryMode
		if err := b.mountMemory(b.machine.mountUnswappable, dir, pod, nil); err != nil {
			return err
		}
	}
	fsGroup := podSecurity(pod).FSGroup
	if err := volume.SetAccess(dir, mode, fsGroup); err != nil {
		return err
	}
	inUse, err := volume.MountedVersions(b.podDir(pod.UID, subPathsDir, v.Name))
	if err != nil {
		return err
	}
	if err := volume.WriteFiles(dir, spec.Files, fsGroup, inUse...); err != nil {
		return err
	}
	// A kubelet keeps these files in an emptyDir. Without its marker it would set that
	// up again, and make them writable for the fsGroup.
	return ensureFile(b.readyMarker(pod.UID, pluginEmptyDir, "wrapped_"+v.Name), 0o644)
}

func (b *Backend) setHostPath(ctx context.Context, spec backend.VolumeSpec) error {
	source := spec.Volume.HostPath
	if err := volume.PrepareHostPath(source); err != nil || !spec.Local {
		return err
	}
	marker := b.readyMarker(spec.Pod.UID, pluginLocal, spec.Volume.Name)
	if info, err := os.Stat(source.Path); err != nil || !info.IsDir() || exists(marker) {
		return err
	}
	security := podSecurity(spec.Pod)
	if group := security.FSGroup; group != nil && !b.localInUse(spec) {
		onMismatch := security.FSGroupChangePolicy != nil && *security.FSGroupChangePolicy == v1.FSGroupChangeOnRootMismatch
		if !onMismatch || !volume.HasGroup(source.Path, *group) {
			// As under the kubelet, a read-only file system or an immutable file stops no pod.
			if err := volume.GiveToGroup(ctx, source.Path, *group); errors.Is(err, volume.ErrIncomplete) {
				b.opts.Log.Warn("fsGroup was not fully applied", "pod", backend.RefOf(spec.Pod), "volume", spec.Volume.Name, "error", err)
			} else if err != nil {
				return fmt.Errorf("applying fsGroup: %w", err)
			}
		}
	}
	if err := ensureFile(marker, 0o644); err != nil {
		return err
	}
	return os.WriteFile(marker, []byte(source.Path), 0o644)
}

// localInUse reports whether a kubelet has set up this pod's local volumes, or another
// pod has this one. New modes and owners would then reach a running program.
func (b *Backend) localInUse(spec backend.VolumeSpec) bool {
	if exists(b.podDir(spec.Pod.UID, volumesDir, pluginLocal)) {
		return true
	}
	uids, _ := b.podDirs() // What cannot be read marks nothing.
	for _, uid := range uids {
		if spec.PersistentVolume != "" && exists(b.podDir(uid, volumesDir, pluginLocal, spec.PersistentVolume)) {
			return true
		}
		for _, marked := range b.localVolumes(uid) {
			if marked == spec.Volume.HostPath.Path {
				return true
			}
		}
	}
	return false
}

// localVolumes yields the name and the path of each writable local volume of a pod.
func (b *Backend) localVolumes(pod types.UID) iter.Seq2[string, string] {
	return func(yield func(name, path string) bool) {
		names, _ := subdirectories(b.podDir(pod, pluginsDir, pluginLocal)) // What cannot be read marks nothing.
		for _, name := range names {
			if path, err := os.ReadFile(b.readyMarker(pod, pluginLocal, name)); err == nil && !yield(name, string(path)) {
				return
			}
		}
	}
}

// ReadVolumeFile implements [backend.VolumeReader].
func (b *Backend) ReadVolumeFile(ctx context.Context, pod backend.PodRef, name, path string, limit int64) ([]byte, error) {
	if err := checkNames(pod, name); err != nil {
		return nil, err
	}
	data, err := wait.OrAbandon(ctx, func() ([]byte, error) {
		return volume.ReadFile(b.podDir(pod.UID, volumesDir, pluginEmptyDir, name), path, limit)
	})
	if ctx.Err() != nil {
		return nil, abandoned(ctx)
	}
	return data, err
}
