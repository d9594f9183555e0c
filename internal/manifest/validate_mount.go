package manifest

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// podVolumes are the volumes that a pod's containers may name.
type podVolumes struct {
	sources     map[string]*v1.VolumeSource
	sortedNames []string
}

// volumesOf includes the claims that a controller adds, which replace volumes of the same name.
func volumesOf(spec *v1.PodSpec, claims []string) podVolumes {
	sources := map[string]*v1.VolumeSource{}
	for i := range spec.Volumes {
		sources[spec.Volumes[i].Name] = &spec.Volumes[i].VolumeSource
	}
	for _, name := range claims {
		sources[name] = &v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}
	}
	return podVolumes{sources, slices.Sorted(maps.Keys(sources))}
}

// requireVolume returns the volume that a field names, or reports that there is none and returns nil.
func (c *checker) requireVolume(at path, name string, volumes podVolumes) *v1.VolumeSource {
	c.required(at, name)
	source := volumes.sources[name]
	if source == nil && name != "" && !c.isFull(Error) {
		c.errorf(at, "the pod has no volume named %s%s", c.quote(name), suggestion(name, volumes.sortedNames))
	}
	return source
}

// volumeUses checks a container's mounts, block devices and variables from files.
func (c *checker) volumeUses(at path, container *v1.Container, volumes podVolumes) {
	targets, used := map[string]path{}, map[string]path{}
	for i, mount := range container.VolumeMounts {
		at := at.field("volumeMounts").index(i)
		c.requireVolume(at.field("name"), mount.Name, volumes)
		used[mount.Name] = at.field("name")
		c.required(at.field("mountPath"), mount.MountPath)
		c.unique(at.field("mountPath"), mount.MountPath, targets)
		c.mountOptions(at, mount, container)
	}
	for i, device := range container.VolumeDevices {
		at := at.field("volumeDevices").index(i)
		source := c.requireVolume(at.field("name"), device.Name, volumes)
		if source != nil && source.PersistentVolumeClaim == nil && source.Ephemeral == nil {
			c.errorf(at.field("name"), "only a volume claim can be a block device")
		}
		c.unique(at.field("name"), device.Name, used)
		c.required(at.field("devicePath"), device.DevicePath, hasNoBackstep)
		c.unique(at.field("devicePath"), device.DevicePath, targets)
	}
	for i, env := range container.Env {
		ref := deref(env.ValueFrom).FileKeyRef
		if ref == nil {
			continue
		}
		at := at.field("env").index(i).field("valueFrom.fileKeyRef.volumeName")
		source := c.requireVolume(at, ref.VolumeName, volumes)
		if source != nil && source.EmptyDir == nil {
			c.errorf(at, "must name an emptyDir volume")
		}
	}
}

func (c *checker) mountOptions(at path, mount v1.VolumeMount, container *v1.Container) {
	c.optional(at.field("subPath"), mount.SubPath, isInnerPath)
	c.optional(at.field("subPathExpr"), mount.SubPathExpr, isInnerPath)
	if mount.SubPath != "" && mount.SubPathExpr != "" {
		c.errorf(at.field("subPathExpr"), "cannot be combined with subPath")
	}
	propagation := deref(mount.MountPropagation)
	ifSet(c, at.field("mountPropagation"), mount.MountPropagation,
		among(v1.MountPropagationNone, v1.MountPropagationHostToContainer, v1.MountPropagationBidirectional))
	if propagation == v1.MountPropagationBidirectional && !deref(deref(container.SecurityContext).Privileged) {
		c.errorf(at.field("mountPropagation"), "Bidirectional needs a privileged container")
	}
	recursive := deref(mount.RecursiveReadOnly)
	ifSet(c, at.field("recursiveReadOnly"), mount.RecursiveReadOnly,
		among(v1.RecursiveReadOnlyDisabled, v1.RecursiveReadOnlyIfPossible, v1.RecursiveReadOnlyEnabled))
	if recursive != v1.RecursiveReadOnlyEnabled && recursive != v1.RecursiveReadOnlyIfPossible {
		return
	}
	if !mount.ReadOnly {
		c.errorf(at.field("recursiveReadOnly"), "needs readOnly: true")
	}
	if propagation != "" && propagation != v1.MountPropagationNone {
		c.errorf(at.field("recursiveReadOnly"), "cannot be combined with mount propagation")
	}
}
