package hollow

import (
	"context"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// Exit codes as a runtime gives them.
const (
	startErrorCode = 128
	killedCode     = 137
)

type container struct {
	backend.Container
	pod    *pod
	script *script
	// timers end the container; they are stopped once it has ended.
	timers    []*time.Timer
	signalled bool
	ended     chan struct{}
	// probeOverrides replace the script's probe results.
	probeOverrides map[backend.ProbeKind]bool
}

// CreateContainer implements [backend.Backend].
func (b *Backend) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	script, err := readScript(spec.Sandbox.Pod, spec.Container)
	if err != nil {
		return backend.Container{}, err
	}
	if err := b.lock(ctx); err != nil {
		return backend.Container{}, err
	}
	defer b.mu.Unlock()
	if c := b.findContainer(spec.Key); c != nil {
		return c.Container, nil
	}
	p, s := b.findSandbox(spec.Sandbox.Key)
	if s == nil || !s.Ready {
		return backend.Container{}, backend.Errorf(backend.ErrAbsent, "sandbox %d of pod %s has gone", spec.Sandbox.Key.Attempt, spec.Key.Pod)
	}
	c := &container{pod: p, script: script, ended: make(chan struct{}), Container: backend.Container{
		Name: spec.Key.Name, Attempt: spec.Key.Attempt, Sandbox: s.Attempt,
		ID: "hollow://" + newID(), State: backend.Created, Hash: spec.Hash,
		Image: spec.Container.Image, ImageID: spec.Image.ID, PreStop: podspec.PreStop(spec.Container),
	}}
	if grace := spec.Sandbox.Pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		c.Grace = podspec.Seconds(*grace)
	}
	p.containers = append(p.containers, c)
	b.announceContainer(c)
	return c.Container, nil
}

// StartContainer implements [backend.Backend].
func (b *Backend) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	c, err := b.lockContainer(ctx, key)
	if err != nil {
		return backend.Container{}, err
	}
	defer b.mu.Unlock()
	if c.State != backend.Created {
		return c.Container, nil
	}
	c.State = backend.Running
	failure := c.script.startError
	if _, s := b.findSandbox(backend.SandboxKey{Pod: key.Pod, Attempt: c.Sandbox}); !s.Ready {
		failure = "the sandbox has stopped"
	}
	if failure != "" {
		b.exit(c, backend.Exit{Code: startErrorCode, Reason: "StartError", Message: failure})
		return c.Container, nil
	}
	c.StartedAt = time.Now()
	b.announceContainer(c)
	b.exitAfter(c, c.script.runFor, c.script.exitCode)
	return c.Container, nil
}

// StopContainer implements [backend.Backend].
func (b *Backend) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	c, err := b.lockContainer(ctx, key)
	if err != nil {
		return backend.Container{}, err
	}
	defer b.mu.Unlock()
	if c.State != backend.Running {
		return c.Container, nil
	}
	if !c.signalled {
		c.signalled = true
		b.exitAfter(c, c.script.stopAfter, c.script.stopCode)
	}
	// As with containerd, cancelling the call cancels its kill.
	b.mu.Unlock()
	err = sleep(ctx, time.Until(deadline), c.ended)
	b.mu.Lock()
	if err != nil {
		return backend.Container{}, err
	}
	b.exit(c, backend.Exit{Code: killedCode})
	if b.findContainer(key) != c {
		return backend.Container{}, absent(key)
	}
	return c.Container, nil
}

// RemoveContainer implements [backend.Backend].
func (b *Backend) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if c := b.findContainer(key); c != nil {
		b.exit(c, backend.Exit{Code: killedCode})
		b.remove(c)
	}
	return nil
}

func (b *Backend) exitAfter(c *container, d time.Duration, code int32) {
	if d == never {
		return
	}
	if d == 0 {
		b.exit(c, backend.Exit{Code: code})
		return
	}
	c.timers = append(c.timers, time.AfterFunc(d, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.exit(c, backend.Exit{Code: code})
	}))
}

// exit ends a container if it runs, and tells the watchers.
func (b *Backend) exit(c *container, exit backend.Exit) {
	if wasRunning := c.end(exit); wasRunning {
		b.announceContainer(c)
	}
}

// end ends a container, and reports whether it was running.
func (c *container) end(exit backend.Exit) bool {
	if c.State != backend.Running {
		return false
	}
	if exit.Reason == "" {
		exit.Reason = backend.ReasonFor(exit.Code)
	}
	exit.FinishedAt = time.Now()
	c.State, c.Exit = backend.Exited, &exit
	for _, timer := range c.timers {
		timer.Stop()
	}
	c.timers = nil
	close(c.ended)
	return true
}

func (b *Backend) remove(c *container) {
	c.pod.containers = slices.DeleteFunc(c.pod.containers, func(other *container) bool { return other == c })
	b.announce(backend.Change{Pod: backend.Pod{Ref: c.pod.ref}, Suspect: c.ID})
}

// lockContainer begins a call on a container. It holds the mutex unless it fails.
func (b *Backend) lockContainer(ctx context.Context, key backend.ContainerKey) (*container, error) {
	if err := b.lock(ctx); err != nil {
		return nil, err
	}
	c := b.findContainer(key)
	if c == nil {
		b.mu.Unlock()
		return nil, absent(key)
	}
	return c, nil
}

func (b *Backend) findContainer(key backend.ContainerKey) *container {
	if p := b.pods[key.Pod.UID]; p != nil {
		for _, c := range p.containers {
			if c.Name == key.Name && c.Attempt == key.Attempt {
				return c
			}
		}
	}
	return nil
}

func absent(key backend.ContainerKey) error {
	return backend.Errorf(backend.ErrAbsent, "pod %s has no container %s, attempt %d", key.Pod, key.Name, key.Attempt)
}
