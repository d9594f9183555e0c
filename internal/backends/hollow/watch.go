package hollow

import (
	"context"

	"github.com/keelet/keelet/backend"
)

type watcher struct {
	changed func(backend.Change)
	broken  chan struct{}
}

// Watch implements [backend.Watcher]. The callbacks run inside the call that
// caused the change, so they must not call the backend.
func (b *Backend) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	w := &watcher{changed, make(chan struct{})}
	b.watchers[w] = true
	subscribed()
	b.mu.Unlock()

	select {
	case <-w.broken:
		return errUnreachable
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, w)
		return ctx.Err()
	}
}

func (b *Backend) announce(change backend.Change) {
	if b.muted {
		return
	}
	for w := range b.watchers {
		w.changed(change)
	}
}

func (b *Backend) announceSandbox(p *pod, s *sandbox) {
	b.announce(backend.Change{Pod: backend.Pod{Ref: p.ref, Sandboxes: []backend.Sandbox{s.Sandbox}}})
}

func (b *Backend) announceContainer(c *container) {
	b.announce(backend.Change{Pod: backend.Pod{Ref: c.pod.ref, Containers: []backend.Container{c.Container}}})
}
