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
	if b.opts.Standalone && podspec.HasResourceClaims(pod) {
		lack(unsupported("spec.resourceClaims", "dynamic resource allocation (DRA) needs a cluster"))
	}
	for field, c := range podspec.Fields(pod) {
		if err := b.checkAppArmor(pod, c); err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if amount := c.Resources.Limits[name]; b.opts.Standalone && !amount.IsZero() && isDevice(name) {
				lack(unsupported(field+".resources.limits["+string(name)+"]", "device plugins run only on a cluster node"))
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

// isDevice reports whether only a plugin or a cluster could provide a resource.
func isDevice(name v1.ResourceName) bool {
	return podspec.IsExtended(name) || strings.HasPrefix(string(name), "deviceclass.resource.kubernetes.io/")
}
