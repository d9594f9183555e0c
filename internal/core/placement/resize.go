package placement

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// RefuseResize says why a pod cannot go from one spec's resources to another's, or returns "". As with
// the kubelet, a static policy fixes its resource for every Guaranteed pod, since a resize could make one need a grant.
func (p *Placer) RefuseResize(from, to *v1.Pod, g *Grant) string {
	if backend.QOSClass(to) != v1.PodQOSGuaranteed {
		return ""
	}
	changes := func(name v1.ResourceName) bool {
		before, after := podspec.Containers(from), podspec.Containers(to)
		return !slices.EqualFunc(before, after[:min(len(before), len(after))], func(a, b *v1.Container) bool {
			return a.Resources.Requests[name].Equal(b.Resources.Requests[name])
		})
	}
	switch {
	case changes(v1.ResourceCPU) && (p.policy.StaticCPUs || len(g.Pinned()) > 0):
		return `Resize is infeasible for Guaranteed Pods alongside CPU Manager policy "static"`
	case changes(v1.ResourceMemory) && (p.policy.StaticMemory || len(blocksOf([]*Grant{g})) > 0):
		return `Resize is infeasible for Guaranteed Pods alongside Memory Manager policy "Static"`
	}
	return ""
}
