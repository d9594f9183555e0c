package takeover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// claimLacks names the local PersistentVolumes of a pod that keelet could not give
// to a new container. Those of other kinds show in the pod's directory.
func (s *survey) claimLacks(ctx context.Context, pod *v1.Pod) (lacks []string) {
	for _, v := range pod.Spec.Volumes {
		name := claimName(pod, &v)
		if name == "" || s.API == nil || !uses(pod, v.Name) {
			continue
		}
		var pv *v1.PersistentVolume
		err := s.silence
		if err == nil {
			pv, err = s.API.Volume(ctx, pod.Namespace, name)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			s.silence = err
		}
		if err != nil {
			s.Doubts = append(s.Doubts, fmt.Sprintf("%s/%s: the claim %s was not checked: %v", pod.Namespace, pod.Name, name, err))
		} else if lack := localLack(pv); lack != "" {
			lacks = append(lacks, fmt.Sprintf("spec.volumes[%s]: claim %s is bound to persistentvolume %s: %s", v.Name, name, pv.Name, lack))
		}
	}
	return lacks
}

// claimName returns "" for a volume that has no claim.
func claimName(pod *v1.Pod, v *v1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return pod.Name + "-" + v.Name
	}
	return ""
}

// uses reports whether a volume is set up at all.
func uses(pod *v1.Pod, volume string) bool {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, c := range pod.Spec.EphemeralContainers {
		containers = append(containers, v1.Container(c.EphemeralContainerCommon))
	}
	return slices.ContainsFunc(containers, func(c v1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == volume })
	})
}

// localLack says what a local volume needs beyond being passed on as it is.
func localLack(pv *v1.PersistentVolume) string {
	switch {
	case pv == nil || pv.Spec.Local == nil:
		return ""
	case len(pv.Spec.MountOptions) > 0:
		return "mountOptions are not supported"
	case pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == v1.PersistentVolumeBlock:
		return ""
	}
	// A path that cannot be read would fail under either agent.
	if info, err := os.Stat(pv.Spec.Local.Path); err == nil && !info.IsDir() {
		return pv.Spec.Local.Path + " is not a directory, and keelet formats and mounts no device"
	}
	return ""
}
