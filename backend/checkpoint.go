package backend

import (
	"context"
	"time"
)

// Checkpointer is optional. It saves the state of a running container.
type Checkpointer interface {
	// Checkpoint writes an archive that only root can read, and returns its path. The
	// container goes on running. A timeout of zero leaves the bound to the backend.
	Checkpoint(ctx context.Context, key ContainerKey, timeout time.Duration) (string, error)
}
