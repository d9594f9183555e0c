package cri

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

const etcHosts = "/etc/hosts"

// mounts prepares and returns all of a container's mounts.
func (b *Backend) mounts(ctx context.Context, spec backend.ContainerSpec) ([]*runtimeapi.Mount, error) {
	var mounts []*runtimeapi.Mount
	for i, m := range spec.Container.VolumeMounts {
		mount, err := b.volumeMount(ctx, spec, i)
		if err != nil {
			return nil, fmt.Errorf("mounting volume %q at %s: %w", m.Name, m.MountPath, err)
		}
		mounts = append(mounts, mount)
	}
	k := containerKey(spec.Key)
	ownHosts := slices.ContainsFunc(mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == etcHosts })
	if spec.Hosts != nil && !ownHosts {
		file := b.podDir(k.pod, hostsFile)
		if err := errors.Join(ensureFile(file, 0o644), b.SetHosts(ctx, spec.Key.Pod, spec.Hosts)); err != nil {
			return nil, err
		}
		mounts = append(mounts, &runtimeapi.Mount{HostPath: file, ContainerPath: etcHosts, SelinuxRelabel: b.machine.selinux})
	}
	if inContainer := spec.Container.TerminationMessagePath; inContainer != "" {
		file := b.messageFile(k)
		if err := ensureFile(file, 0o666); err != nil {
			return nil, err
		}
		// Not cleaned: a kubelet finds the mount by comparing it with the annotation.
		mounts = append(mounts, &runtimeapi.Mount{
			HostPath: file, ContainerPath: "/" + strings.TrimPrefix(inContainer, "/"), SelinuxRelabel: b.machine.selinux,
		})
	}
	return mounts, makeNestedMountPoints(spec, mounts)
}

func (b *Backend) volumeMount(ctx context.Context, spec backend.ContainerSpec, i int) (*runtimeapi.Mount, error) {
	m, uid := spec.Container.VolumeMounts[i], spec.Key.Pod.UID
	v := spec.Volumes[m.Name]
	if v == nil {
		return nil, backend.Errorf(backend.ErrPermanent, "the pod has no such volume")
	}
	if err := errors.Join(checkNames(spec.Key.Pod, v.Name), volume.CheckSubPath(m.SubPath)); err != nil {
		return nil, err
	}
	mount, err := b.mountOptions(ctx, m, spec.Sandbox.Handler)
	if err != nil {
		return nil, err
	}
	switch {
	case v.Image != nil:
		mount.Image, mount.ImageSubPath, mount.Readonly = volumeImage(spec.Sandbox.Pod, v), m.SubPath, true
		return mount, b.requireImageVolumes(ctx, "image", m.SubPath != "")
	case v.HostPath != nil:
		mount.HostPath = v.HostPath.Path
		mount.SelinuxRelabel = b.machine.selinux && exists(b.readyMarker(uid, pluginLocal, v.Name))
	case pluginOf(v) != "":
		mount.HostPath = b.podDir(uid, volumesDir, pluginOf(v), v.Name)
		mount.Readonly = mount.Readonly || holdsFiles(v)
		mount.SelinuxRelabel = b.machine.selinux
		if !exists(mount.HostPath) { // The runtime would make an empty one.
			return nil, errors.New("the volume has not been set up")
		}
	default:
		return nil, unsupportedVolume("volume", v)
	}
	if m.SubPath == "" {
		return mount, nil
	}
	if v.HostPath != nil && !exists(mount.HostPath) { // As the runtime would without a subPath.
		if err := os.MkdirAll(mount.HostPath, 0o755); err != nil {
			return nil, err
		}
	}
	mount.HostPath, err = b.mountSubPath(spec, i, mount.HostPath)
	return mount, err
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
	offered := func(h *runtimeapi.StatusResponse) bool {
		return handlerFeatures(h, handler).GetRecursiveReadOnlyMounts()
	}
	switch mode := ptr.Deref(m.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled); {
	case mode == v1.RecursiveReadOnlyDisabled:
	case !m.ReadOnly || mount.Propagation != runtimeapi.MountPropagation_PROPAGATION_PRIVATE:
		err = backend.Errorf(backend.ErrPermanent, "recursiveReadOnly needs readOnly, and no mountPropagation")
	case mode == v1.RecursiveReadOnlyIfPossible:
		mount.RecursiveReadOnly, err = b.offers(ctx, offered)
	case mode == v1.RecursiveReadOnlyEnabled:
		mount.RecursiveReadOnly, err = true, b.require(ctx, "recursiveReadOnly", "recursive read-only mounts", offered)
	default:
		err = backend.Errorf(backend.ErrPermanent, "recursiveReadOnly %q is not known", mode)
	}
	return mount, err
}

// makeNestedMountPoints makes room for each mount that lies directly within a
// volume that is read-only only because the agent writes its files.
func makeNestedMountPoints(spec backend.ContainerSpec, mounts []*runtimeapi.Mount) error {
	byPath := make(map[string]int, len(mounts))
	for i, m := range mounts {
		byPath[path.Clean(m.ContainerPath)] = i
	}
	volumeMounts := spec.Container.VolumeMounts
	for _, inner := range mounts {
		nearest, name := enclosingMount(byPath, path.Clean(inner.ContainerPath))
		if name == "" || nearest >= len(volumeMounts) || !holdsFiles(spec.Volumes[volumeMounts[nearest].Name]) {
			continue
		}
		source, err := os.Stat(inner.HostPath)
		if err := volume.MakeMountPoint(mounts[nearest].HostPath, name, err != nil || source.IsDir()); err != nil {
			return fmt.Errorf("making the mount point %s: %w", inner.ContainerPath, err)
		}
	}
	return nil
}

// enclosingMount returns the nearest mount above an absolute path, and the rest of
// the path, which is empty if there is none.
func enclosingMount(byPath map[string]int, inner string) (index int, rest string) {
	for outer := path.Dir(inner); outer != "/"; outer = path.Dir(outer) {
		if i, ok := byPath[outer]; ok {
			return i, inner[len(outer)+1:]
		}
	}
	return 0, ""
}

// devices returns a container's block volumes.
func devices(spec backend.ContainerSpec) ([]*runtimeapi.Device, error) {
	var all []*runtimeapi.Device
	for _, d := range spec.Container.VolumeDevices {
		v := spec.Volumes[d.Name]
		if v == nil || v.HostPath == nil || ptr.Deref(v.HostPath.Type, "") != v1.HostPathBlockDev {
			return nil, unsupported("volumeDevices", "volume %q is not a local block device", d.Name)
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

// SetHosts implements [backend.HostsSetter]. Containers hold a mount of the file
// itself, so it is changed in place, and is never empty meanwhile.
func (b *Backend) SetHosts(_ context.Context, pod backend.PodRef, hosts []byte) error {
	if err := checkNames(pod); err != nil {
		return err
	}
	name := b.podDir(pod.UID, hostsFile)
	// A container may have made it huge.
	if info, err := os.Stat(name); err == nil && info.Size() == int64(len(hosts)) {
		if current, err := os.ReadFile(name); err == nil && bytes.Equal(current, hosts) {
			return nil
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return retryable(ignoreAbsent(err))
	}
	_, err = file.Write(hosts)
	return retryable(errors.Join(err, file.Truncate(int64(len(hosts))), file.Close()))
}
