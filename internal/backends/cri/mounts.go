package cri

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
	"github.com/keelet/keelet/internal/sys/volume"
)

const etcHosts = "/etc/hosts"

// prepareMounts prepares and returns all of a container's mounts.
func (b *Backend) prepareMounts(ctx context.Context, spec backend.ContainerSpec) ([]*runtimeapi.Mount, error) {
	var mounts []*runtimeapi.Mount
	for i, m := range spec.Container.VolumeMounts {
		mount, err := b.prepareVolumeMount(ctx, spec, i)
		if err != nil {
			return nil, fmt.Errorf("mounting volume %q at %s: %w", m.Name, m.MountPath, err)
		}
		mounts = append(mounts, mount)
	}
	ownHosts := slices.ContainsFunc(mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == etcHosts })
	if spec.Hosts != nil && !ownHosts {
		file, err := b.dirs.CreateHosts(spec.Key.Pod.UID, spec.Hosts)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, &runtimeapi.Mount{HostPath: file, ContainerPath: etcHosts, SelinuxRelabel: b.machine.selinux})
	}
	if inContainer := spec.Container.TerminationMessagePath; inContainer != "" {
		file, err := b.dirs.CreateMessageFile(spec.Key)
		if err != nil {
			return nil, err
		}
		// Not cleaned: a kubelet finds the mount by comparing it with the annotation.
		mounts = append(mounts, &runtimeapi.Mount{
			HostPath: file, ContainerPath: "/" + strings.TrimPrefix(inContainer, "/"), SelinuxRelabel: b.machine.selinux,
		})
	}
	paths := make([]poddir.Mount, len(mounts))
	for i, m := range mounts {
		paths[i] = poddir.Mount{HostPath: m.HostPath, ContainerPath: m.ContainerPath}
	}
	return mounts, poddir.MakeNestedMountPoints(spec, paths)
}

func (b *Backend) prepareVolumeMount(ctx context.Context, spec backend.ContainerSpec, i int) (*runtimeapi.Mount, error) {
	m := spec.Container.VolumeMounts[i]
	v := spec.Volumes[m.Name]
	if v == nil {
		return nil, backend.Errorf(backend.ErrPermanent, "the pod has no such volume")
	}
	if err := errors.Join(poddir.CheckNames(spec.Key.Pod, v.Name), volume.CheckSubPath(m.SubPath)); err != nil {
		return nil, err
	}
	mount, err := b.mountOptions(ctx, m, spec.Sandbox.Handler)
	if err != nil {
		return nil, err
	}
	if v.Image != nil {
		mount.Image, mount.ImageSubPath, mount.Readonly = volumeImage(spec.Sandbox.Pod, v), m.SubPath, true
		return mount, b.requireImageVolumes(ctx, "image", m.SubPath != "")
	}
	source, err := b.dirs.PrepareMount(spec, i)
	if err != nil {
		return nil, err
	}
	mount.HostPath = source.Path
	mount.Readonly = mount.Readonly || source.ReadOnly
	mount.SelinuxRelabel = b.machine.selinux && source.Relabel
	return mount, nil
}

// volumeImage names an image by its ID, and as the pod wrote it. CRI-O needs the
// second to choose a signature policy, and to report the mount.
func volumeImage(pod *v1.Pod, v *v1.Volume) *runtimeapi.ImageSpec {
	image := &runtimeapi.ImageSpec{Image: v.Image.Reference, Annotations: pod.Annotations}
	for _, declared := range pod.Spec.Volumes {
		if declared.Name == v.Name && declared.Image != nil {
			image.UserSpecifiedImage = declared.Image.Reference
		}
	}
	return image
}

// mountOptions returns a mount that lacks only its source.
func (b *Backend) mountOptions(ctx context.Context, m v1.VolumeMount, handler string) (*runtimeapi.Mount, error) {
	mount := &runtimeapi.Mount{ContainerPath: path.Join("/", m.MountPath), Readonly: m.ReadOnly, MountOptions: m.BindMountOptions}
	switch propagation := ptr.Deref(m.MountPropagation, v1.MountPropagationNone); propagation {
	case v1.MountPropagationNone:
		mount.Propagation = runtimeapi.MountPropagation_PROPAGATION_PRIVATE
	case v1.MountPropagationHostToContainer:
		mount.Propagation = runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
	case v1.MountPropagationBidirectional:
		mount.Propagation = runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL
	default:
		return nil, backend.Errorf(backend.ErrPermanent, "mountPropagation %q is not known", propagation)
	}
	if len(m.BindMountOptions) > 0 {
		offered := func(h *runtimeapi.StatusResponse) bool { return h.Features.GetMountOptions() }
		if err := b.require(ctx, "bindMountOptions", "mount options", offered); err != nil {
			return nil, err
		}
	}
	var err error
	mount.RecursiveReadOnly, err = b.isRecursiveReadOnly(ctx, m, handler)
	return mount, err
}

// isRecursiveReadOnly reports whether a mount is to be read-only with all mounts below it.
func (b *Backend) isRecursiveReadOnly(ctx context.Context, m v1.VolumeMount, handler string) (bool, error) {
	mode := ptr.Deref(m.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled)
	if mode == v1.RecursiveReadOnlyDisabled {
		return false, nil
	}
	if !m.ReadOnly || ptr.Deref(m.MountPropagation, v1.MountPropagationNone) != v1.MountPropagationNone {
		return false, backend.Errorf(backend.ErrPermanent, "recursiveReadOnly needs readOnly, and no mountPropagation")
	}
	offered := func(h *runtimeapi.StatusResponse) bool {
		return handlerFeatures(h, handler).GetRecursiveReadOnlyMounts()
	}
	switch mode {
	case v1.RecursiveReadOnlyIfPossible:
		return b.offers(ctx, offered)
	case v1.RecursiveReadOnlyEnabled:
		return true, b.require(ctx, "recursiveReadOnly", "recursive read-only mounts", offered)
	}
	return false, backend.Errorf(backend.ErrPermanent, "recursiveReadOnly %q is not known", mode)
}

// devices returns a container's block volumes.
func devices(spec backend.ContainerSpec) ([]*runtimeapi.Device, error) {
	var all []*runtimeapi.Device
	for _, d := range spec.Container.VolumeDevices {
		v := spec.Volumes[d.Name]
		if v == nil || v.HostPath == nil || ptr.Deref(v.HostPath.Type, "") != v1.HostPathBlockDev {
			return nil, unsupported("volumeDevices", "volume %q is not a block device", d.Name)
		}
		device := &runtimeapi.Device{ContainerPath: d.DevicePath, HostPath: v.HostPath.Path, Permissions: "mrw"}
		for _, declared := range spec.Sandbox.Pod.Spec.Volumes {
			if claim := declared.PersistentVolumeClaim; declared.Name == d.Name && claim != nil && claim.ReadOnly {
				device.Permissions = "r"
			}
		}
		all = append(all, device)
	}
	return all, nil
}
