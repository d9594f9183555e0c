package takeover

import (
	"context"
	"errors"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// unsupportedClaims names the local PersistentVolumes of a pod that keelet could not give
// to a new container. Those of other kinds are found in the pod's directory.
func (s *survey) unsupportedClaims(ctx context.Context, pod *v1.Pod) (lacks []string) {
	for _, v := range pod.Spec.Volumes {
		name := podspec.ClaimName(pod, &v)
		if name == "" || s.API == nil || !podspec.Uses(pod, v.Name) {
			continue
		}
		var pv *v1.PersistentVolume
		err := s.claimError
		if err == nil {
			pv, err = s.API.Volume(ctx, pod.Namespace, name)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			s.claimError = err
		}
		if err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s/%s: the claim %s was not checked: %v", pod.Namespace, pod.Name, name, err))
		} else if lack := whyUnsupported(pv); lack != "" {
			lacks = append(lacks, fmt.Sprintf("spec.volumes[%s]: claim %s is bound to persistentvolume %s: %s", v.Name, name, pv.Name, lack))
		}
	}
	return lacks
}

// whyUnsupported says what a local volume needs beyond being passed on as it is, or "".
func whyUnsupported(pv *v1.PersistentVolume) string {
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
