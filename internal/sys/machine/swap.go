package machine

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// SwapIsOn reports whether any swap area is in use.
func (m Machine) SwapIsOn() bool {
	// The first line is a heading.
	return strings.Contains(m.text("proc/swaps"), "\n")
}

// swap returns the size of the host's swap, or nil if it has none.
func (m Machine) swap() *v1.NodeSwapStatus {
	for line := range strings.Lines(m.text("proc/meminfo")) {
		var kib int64
		if _, err := fmt.Sscanf(line, "SwapTotal: %d kB", &kib); err == nil && kib > 0 {
			return &v1.NodeSwapStatus{Capacity: new(kib << 10)}
		}
	}
	return nil
}
