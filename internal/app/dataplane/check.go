package dataplane

import (
	"context"

	"github.com/keelet/keelet/internal/core/services"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/sys/runnet"
)

// Check returns the problems with which [Plane.Open] would fail, and opens nothing. A run that is
// going on may have the ports itself.
func Check(ctx context.Context, planner services.Planner, namespace string, all []workloads.Service, isRunning bool) []string {
	p := New(Config{
		Planner: planner, Namespace: namespace, SetURLs: func(map[string][]string) {},
		Update: func(_ context.Context, update runnet.ServiceUpdate) ([]runnet.ListenerFailure, error) {
			return runnet.TryListeners(update.Set, isRunning), nil
		},
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setLocked(ctx, all)
	return p.problemsLocked()
}
