package agent

import (
	"fmt"
	"time"
)

// CheckListing fails if the default backend has not listed its pods within the
// threshold. The agent may then be missing the exits of containers.
func (a *Agent) CheckListing(threshold time.Duration) error {
	if time.Since(a.plegs[""].LastListed()) <= threshold {
		return nil
	}
	// Operators search for the kubelet's first words. The text has no running time in
	// it, since each new wording would cost a write of the Node.
	return fmt.Errorf("PLEG is not healthy: the container runtime has not listed its pods for more than %v", threshold)
}
