package standalone

import (
	"context"
	"sync"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
)

// Control lets any goroutine follow and steer the workloads of a run.
type Control struct {
	requests chan request

	mu      sync.Mutex
	state   workloads.State
	changed chan struct{}
}

type action int

const (
	restart action = iota
	runAgain
)

type request struct {
	action action
	key    manifest.Key
	result chan error
}

// NewControl returns a Control for [Config.Control].
func NewControl() *Control {
	return &Control{requests: make(chan request), changed: make(chan struct{})}
}

// State returns the latest state, and a channel that is closed when there may be a newer one.
// It has no workloads until the manifests have been read.
func (c *Control) State() (state workloads.State, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state, c.changed
}

// Restart replaces a workload's pods by a rollout. When it returns, State shows that rollout.
func (c *Control) Restart(ctx context.Context, key manifest.Key) error {
	return c.send(ctx, restart, key)
}

// RunAgain starts a Job anew, or makes a Job of a CronJob now. When it returns, State shows that Job.
func (c *Control) RunAgain(ctx context.Context, key manifest.Key) error {
	return c.send(ctx, runAgain, key)
}

func (c *Control) send(ctx context.Context, action action, key manifest.Key) error {
	r := request{action, key, make(chan error, 1)}
	select {
	case c.requests <- r:
		return <-r.result
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Control) publish(state workloads.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.changed)
	c.state, c.changed = state, make(chan struct{})
}
