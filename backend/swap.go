package backend

import v1 "k8s.io/api/core/v1"

// Swapper is optional, for a [Resizer] that gives containers swap by their memory
// request. A resize may change such a request only by restarting the container.
type Swapper interface {
	// Swaps reports whether a container may use swap. It looks only at the spec.
	Swaps(pod *v1.Pod, c *v1.Container) bool
}
