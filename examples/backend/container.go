package main

import (
	"context"
	"time"

	"github.com/keelet/keelet/backend"
)

// container is one run of a function. The functions here need the backend's lock.
type container struct {
	backend.Container
	spec backend.ContainerSpec
	// These are set by the start.
	stop, kill context.CancelFunc
	exited     chan struct{}
	// log only grows. printed is closed, and replaced, whenever it has.
	log     []line
	printed chan struct{}
}

func (b *Backend) start(c *container, function Function) {
	// A container outlives the call that starts it.
	killed, kill := context.WithCancel(context.Background())
	stopped, stop := context.WithCancel(killed)
	c.stop, c.kill, c.exited, c.printed = stop, kill, make(chan struct{}), make(chan struct{})
	c.State, c.StartedAt = backend.Running, time.Now()
	process := &Process{Stop: stopped.Done(), Stdout: output{b, c, false}, Stderr: output{b, c, true}, backend: b, spec: c.spec}
	go func() {
		exit := process.run(killed, function)
		b.mu.Lock()
		defer b.mu.Unlock()
		c.exit(exit)
		close(c.exited)
	}()
}

func (c *container) failToStart(message string) {
	c.exit(backend.Exit{Code: 128, Reason: "StartError", Message: message})
}

func (c *container) exit(exit backend.Exit) {
	exit.FinishedAt = time.Now()
	c.State, c.Exit = backend.Exited, &exit
}

// end stops a container if it runs, and lets go of the lock while it waits.
func (b *Backend) end(ctx context.Context, c *container, deadline time.Time) error {
	if c.State != backend.Running {
		return nil
	}
	if wait := time.Until(deadline); wait > 0 {
		c.stop()
		defer time.AfterFunc(wait, c.kill).Stop()
	} else {
		c.kill()
	}
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-c.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
