package hollow

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// Probe implements [backend.Prober]; see [ReadinessProbe] and [Backend.SetProbe].
func (b *Backend) Probe(ctx context.Context, key backend.ContainerKey, kind backend.ProbeKind, _ *v1.Probe) (backend.ProbeResult, error) {
	c, err := b.lockRunning(ctx, key)
	if err != nil {
		return backend.ProbeResult{}, err
	}
	defer b.mu.Unlock()
	passes, overridden := c.probeOverrides[kind]
	if !overridden {
		passes = c.script.probe(kind).at(time.Since(c.StartedAt))
	}
	if !passes {
		return backend.ProbeResult{Output: "scripted to fail"}, nil
	}
	return backend.ProbeResult{Passed: true}, nil
}

func (s *script) probe(kind backend.ProbeKind) probeScript {
	switch kind {
	case backend.Startup:
		return s.startup
	case backend.Liveness:
		return s.liveness
	case backend.Readiness:
		return s.readiness
	}
	return nil
}

// Hook implements [backend.Prober]; see [PostStart].
func (b *Backend) Hook(ctx context.Context, key backend.ContainerKey, kind backend.HookKind, _ *v1.LifecycleHandler) error {
	c, err := b.lockRunning(ctx, key)
	if err != nil {
		return err
	}
	b.mu.Unlock()
	work := c.script.preStop
	if kind == backend.PostStart {
		work = c.script.postStart
	}
	if work.fails {
		return backend.Errorf(backend.ErrPermanent, "the hook is scripted to fail")
	}
	if err := sleep(ctx, work.takes, c.ended); err != nil {
		return err
	}
	if c.hasEnded() {
		return backend.Errorf(backend.ErrPermanent, "the container exited during the hook")
	}
	return nil
}

// lockRunning is lockContainer for a container that must be running.
func (b *Backend) lockRunning(ctx context.Context, key backend.ContainerKey) (*container, error) {
	c, err := b.lockContainer(ctx, key)
	if err == nil && c.State != backend.Running {
		b.mu.Unlock()
		return nil, backend.Errorf(backend.ErrAbsent, "container %s of pod %s is not running", key.Name, key.Pod)
	}
	return c, err
}

func (c *container) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}
