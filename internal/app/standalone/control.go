package standalone

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

// Control lets any goroutine follow and steer the workloads of a run.
type Control struct {
	requests chan request

	mu      sync.Mutex
	state   workloads.State
	started bool
	// urls is replaced, and never modified.
	urls    map[string][]string
	changed chan struct{}
}

type action int

const (
	restart action = iota
	runAgain
	stop
	kill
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

// Application is State with the Services' URLs.
func (c *Control) Application() (application local.Application, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return local.Application{State: c.state, URLs: c.urls, Started: c.started, PID: os.Getpid()}, c.changed
}

// SetURLs says where the Services answer on this machine, by NAMESPACE/NAME, for the summary,
// `get` and `run --wait`. It replaces all that was said before, and never waits.
func (c *Control) SetURLs(urls map[string][]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !maps.EqualFunc(urls, c.urls, slices.Equal) {
		close(c.changed)
		c.urls, c.changed = maps.Clone(urls), make(chan struct{})
	}
}

// Stop begins the end of the run, as an interrupt does. With now the pods get no grace period.
func (c *Control) Stop(ctx context.Context, now bool) error {
	if now {
		return c.send(ctx, kill, manifest.Key{})
	}
	return c.send(ctx, stop, manifest.Key{})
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
	c.state, c.started, c.changed = state, true, make(chan struct{})
}
