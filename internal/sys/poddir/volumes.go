package poddir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/quantity"
	"github.com/keelet/keelet/internal/sys/volume"
)

// SetVolume sets up a volume, or updates its files. It can be repeated.
func (t *Tree) SetVolume(ctx context.Context, spec backend.VolumeSpec) error {
	switch v := spec.Volume; {
	case v.EmptyDir != nil:
		return t.setEmptyDir(spec.Pod, v)
	case holdsFiles(v):
		return t.setFiles(spec)
	case v.HostPath != nil:
		return t.setHostPath(ctx, spec)
	default:
		return Unsupported(fmt.Sprintf("spec.volumes[%s]", v.Name), v)
	}
}

// Unsupported returns the error for a volume that cannot be set up. It names the volume's
// kind below the given field.
func Unsupported(field string, v *v1.Volume) error {
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(v.VolumeSource) // An API type always encodes, and decodes again.
	_ = json.Unmarshal(text, &fields)
	for kind := range fields {
		return backend.Errorf(backend.ErrUnsupported, "%s.%s: %s volumes are not supported", field, kind, kind)
	}
	return backend.Errorf(backend.ErrUnsupported, "%s: the kind of volume is not known", field)
}

func (t *Tree) setEmptyDir(pod *v1.Pod, v *v1.Volume) error {
	dir, marker := t.path(pod.UID, volumesDir, pluginEmptyDir, v.Name), t.readyMarker(pod.UID, pluginEmptyDir, v.Name)
	medium := v.EmptyDir.Medium
	// Once it is set up, the pod may change its mode and content.
	mounted, err := volume.IsFileSystemRoot(dir)
	inPlace := err == nil && (mounted || medium == v1.StorageMediumDefault)
	if inPlace && exists(marker) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if err := t.mountMedium(dir, pod, v.EmptyDir); err != nil {
		return err
	}
	if err := volume.SetAccess(dir, emptyDirMode(v.EmptyDir), fsGroupOf(pod)); err != nil {
		return err
	}
	return ensureFile(marker, 0o644)
}

// mountMedium mounts the file system that an emptyDir asks for, if any.
func (t *Tree) mountMedium(dir string, pod *v1.Pod, source *v1.EmptyDirVolumeSource) error {
	switch source.Medium {
	case v1.StorageMediumDefault:
		return nil
	case v1.StorageMediumMemory:
		return t.mountMemory(t.config.Mounter.MountMemory, dir, pod, source.SizeLimit)
	}
	pageSize, err := HugePageSize(pod, source.Medium)
	if err != nil {
		return err
	}
	t.shareRoot()
	return t.config.Mounter.MountHugePages(dir, pageSize)
}

func emptyDirMode(source *v1.EmptyDirVolumeSource) uint32 {
	switch {
	case source.Mode != nil:
		return uint32(*source.Mode) & 0o1777
	case source.Medium == v1.StorageMediumMemory:
		return memoryMode
	}
	return 0o777
}

func fsGroupOf(pod *v1.Pod) *int64 {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	return pod.Spec.SecurityContext.FSGroup
}

// memoryMode is that of a new tmpfs.
const memoryMode = 0o1777

// mountMemory makes a mount that is no larger than the pod could fill.
func (t *Tree) mountMemory(mount func(dir string, size int64) error, dir string, pod *v1.Pod, limit *resource.Quantity) error {
	size := t.config.MemoryLimit(pod)
	if limit != nil && limit.Sign() > 0 {
		size = min(size, quantity.Value(limit))
	}
	t.shareRoot()
	err := mount(dir, size)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (a volume that is kept in memory needs keelet to run as root)", err)
	}
	return err
}

// HugePageSize returns the one size, among those that the pod requests, that
// fits an emptyDir's medium.
func HugePageSize(pod *v1.Pod, medium v1.StorageMedium) (int64, error) {
	named, isSized := strings.CutPrefix(string(medium), string(v1.StorageMediumHugePagesPrefix))
	if !isSized && medium != v1.StorageMediumHugePages {
		return 0, backend.Errorf(backend.ErrPermanent, "emptyDir.medium %q is not known", medium)
	}
	var sizes []int64
	for size := range quantity.HugePages(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})) {
		if !isSized || size == quantity.PageSize(named) {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) != 1 {
		return 0, backend.Errorf(backend.ErrPermanent, "emptyDir.medium %s needs the pod to request huge pages of exactly one such size", medium)
	}
	return sizes[0], nil
}

func (t *Tree) setFiles(spec backend.VolumeSpec) error {
	pod, v := spec.Pod, spec.Volume
	dir := t.path(pod.UID, volumesDir, pluginOf(v), v.Name)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	mode := uint32(0o777)
	if v.ConfigMap == nil { // All others may hold secrets, which must not reach a disk.
		mode = memoryMode
		if err := t.mountMemory(t.config.Mounter.MountUnswappable, dir, pod, nil); err != nil {
			return err
		}
	}
	fsGroup := fsGroupOf(pod)
	if err := volume.SetAccess(dir, mode, fsGroup); err != nil {
		return err
	}
	inUse, err := volume.MountedVersions(t.path(pod.UID, subPathsDir, v.Name))
	if err != nil {
		return err
	}
	if err := volume.WriteFiles(dir, spec.Files, fsGroup, inUse...); err != nil {
		return err
	}
	// A kubelet keeps these files in an emptyDir. Without its marker it would set that
	// up again, and make them writable for the fsGroup.
	return ensureFile(t.readyMarker(pod.UID, pluginEmptyDir, "wrapped_"+v.Name), 0o644)
}
