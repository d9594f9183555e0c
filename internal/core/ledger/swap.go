package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// changesSwap reports whether a resize would change the swap limit of a running
// container. The limit follows the memory request, and pages that are already in swap
// cannot be taken back.
func (b Backend) changesSwap(from, to *v1.Pod) bool {
	if b.Swaps == nil {
		return false
	}
	before := podspec.Containers(from)
	return slices.ContainsFunc(podspec.Containers(to), func(c *v1.Container) bool {
		i := slices.IndexFunc(before, func(old *v1.Container) bool { return old.Name == c.Name })
		if i < 0 || before[i].Resources.Requests.Memory().Equal(*c.Resources.Requests.Memory()) {
			return false
		}
		restarts := slices.Contains(before[i].ResizePolicy, v1.ContainerResizePolicy{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer})
		return !restarts && (b.Swaps(from, before[i]) || b.Swaps(to, c))
	})
}
