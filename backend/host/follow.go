package host

import (
	"context"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// launchSupervisor starts a container's supervisor and follows it. If this fails, nothing runs.
func (b *Backend) launchSupervisor(c *container, spec supervisor.Spec) error {
	client, child, err := b.launcher.Launch(c.dir, spec)
	if err != nil {
		return err
	}
	c.control = client
	b.following.Go(func() {
		if err := b.follow(c); err != nil {
			_ = child.Release()
			return
		}
		_, _ = child.Wait()
	})
	return nil
}

// follow applies a supervisor's reports until the container has ended or the supervisor has
// gone. It fails only if the backend is closed first.
func (b *Backend) follow(c *container) error {
	defer close(c.unsupervised)
	defer c.control.Close()
	defer context.AfterFunc(b.lifetime, func() { _ = c.control.Close() })()
	for {
		status, err := c.control.Next()
		if err != nil {
			break
		}
		b.update(c, status)
		if status.Exit != nil {
			return nil
		}
	}
	if err := b.lifetime.Err(); err != nil {
		return err
	}
	return b.endUnsupervised(c, true)
}

// endUnsupervised ends a container whose supervisor has gone, either just now or while no
// agent ran. It fails only if the backend is closed first.
func (b *Backend) endUnsupervised(c *container, justDied bool) error {
	last, _ := c.dir.ReadStatus() // Without it the exit is lost.
	if last.Exit != nil {
		b.update(c, last)
		return nil
	}
	if c.dir.IsUnstarted() {
		return nil
	}
	if err := supervisor.KillOrphans(b.lifetime, c.marker(), last.Session, justDied); err != nil {
		return err
	}
	last.Exit = &backend.Exit{
		Code: lostCode, Reason: backend.ReasonUnknown, FinishedAt: time.Now(),
		Message: "the container's supervisor was killed, or the host restarted",
	}
	b.recordExit(c, last)
	return nil
}

// recordExit records an exit for which there is no supervisor.
func (b *Backend) recordExit(c *container, last supervisor.Status) {
	if err := c.dir.WriteStatus(last); err != nil {
		b.opts.Log.Warn("cannot record an exit", "error", err)
	}
	b.update(c, last)
}

// update moves a container forward and tells the watchers.
func (b *Backend) update(c *container, status supervisor.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.state.State == backend.Exited {
		return
	}
	if c.state.State != backend.Running {
		close(c.started)
	}
	c.state.State, c.state.Exit = backend.Running, status.Exit
	if !status.StartedAt.IsZero() {
		c.state.StartedAt = status.StartedAt
	}
	if status.Exit != nil {
		c.state.State = backend.Exited
		close(c.ended)
	}
	change := backend.Change{Pod: backend.Pod{Ref: c.pod.ref, Containers: []backend.Container{c.state}}}
	for changed := range b.watchers {
		(*changed)(change)
	}
}
