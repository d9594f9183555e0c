package cri

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// Admit implements [backend.Admitter].
func (b *Backend) Admit(pod *v1.Pod) error {
	if err := poddir.CheckNames(backend.RefOf(pod)); err != nil {
		return err
	}
	if err := b.checkSysctls(pod); err != nil {
		return err
	}
	var lacking []string
	lack := func(err error) { lacking = append(lacking, err.Error()) }
	if len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil {
		lack(unsupported("spec.resourceClaims", "dynamic resource allocation (DRA) is not supported"))
	}
	for field, c := range podspec.Fields(pod) {
		if err := b.checkAppArmor(pod, c); err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if amount := c.Resources.Limits[name]; !amount.IsZero() && b.isDevice(name) {
				lack(unsupported(field+".resources.limits["+string(name)+"]", "device plugins are not supported"))
			}
		}
	}
	for _, v := range pod.Spec.Volumes {
		// These reach the backend as host paths.
		resolved := podspec.ClaimName(pod, &v) != "" || podspec.NeedsDriver(&v) && !b.opts.Standalone
		if !poddir.Supports(&v) && v.Image == nil && !resolved && podspec.Uses(pod, v.Name) {
			lack(poddir.Unsupported("spec.volumes["+v.Name+"]", &v))
		}
	}
	if len(lacking) > 0 {
		return backend.Errorf(backend.ErrUnsupported, "%s", strings.Join(lacking, "; "))
	}
	return nil
}

// isDevice reports whether a resource stands for a device, and not just for a
// number that the scheduler counts. On a node that is so if a plugin provided it
// under a kubelet. Without a cluster, nothing else could provide it.
func (b *Backend) isDevice(name v1.ResourceName) bool {
	if !strings.Contains(string(name), "/") || strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix) {
		return strings.HasPrefix(string(name), "deviceclass.resource.kubernetes.io/")
	}
	return b.opts.Standalone || slices.Contains(b.devices(), name)
}
