package hollow

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
)

type sandbox struct {
	backend.Sandbox
	// addr stays in use until the sandbox is stopped, even if it has died.
	addr netip.Addr
}

// RunSandbox implements [backend.Backend].
func (b *Backend) RunSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	if err := sleep(ctx, b.opts.StartLatency, nil); err != nil {
		return backend.Sandbox{}, err
	}
	if err := b.lock(ctx); err != nil {
		return backend.Sandbox{}, err
	}
	defer b.mu.Unlock()
	if _, s := b.findSandbox(spec.Key); s != nil {
		return s.Sandbox, nil
	}
	s := &sandbox{Sandbox: backend.Sandbox{
		Attempt: spec.Key.Attempt, ID: newID(), Ready: true, Origin: spec.Origin, CreatedAt: time.Now(),
	}}
	if !spec.Pod.Spec.HostNetwork {
		addr, err := b.opts.Addresses.take()
		if err != nil {
			return backend.Sandbox{}, err
		}
		s.addr, s.IPs = addr, []string{addr.String()}
	}
	p := b.ensurePod(spec.Key.Pod)
	p.sandboxes = append(p.sandboxes, s)
	b.announceSandbox(p, s)
	return s.Sandbox, nil
}

// StopSandbox implements [backend.Backend].
func (b *Backend) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if p, s := b.findSandbox(key); s != nil {
		b.stopSandbox(p, s)
	}
	return nil
}

// RemoveSandbox implements [backend.Backend].
func (b *Backend) RemoveSandbox(ctx context.Context, key backend.SandboxKey) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	p, s := b.findSandbox(key)
	if s == nil {
		return nil
	}
	b.stopSandbox(p, s)
	for _, c := range p.containersIn(s) {
		b.remove(c)
	}
	p.sandboxes = slices.DeleteFunc(p.sandboxes, func(other *sandbox) bool { return other == s })
	b.announce(backend.Change{Pod: backend.Pod{Ref: p.ref}, Suspect: s.ID})
	return nil
}

func (b *Backend) stopSandbox(p *pod, s *sandbox) {
	for _, c := range p.containersIn(s) {
		b.exit(c, backend.Exit{Code: killedCode})
	}
	if s.addr.IsValid() {
		b.opts.Addresses.giveBack(s.addr)
		s.addr = netip.Addr{}
	}
	b.markUnready(p, s)
}

func (b *Backend) markUnready(p *pod, s *sandbox) {
	if s.Ready {
		s.Ready, s.IPs = false, nil
		b.announceSandbox(p, s)
	}
}

func (b *Backend) findSandbox(key backend.SandboxKey) (*pod, *sandbox) {
	if p := b.pods[key.Pod.UID]; p != nil {
		for _, s := range p.sandboxes {
			if s.Attempt == key.Attempt {
				return p, s
			}
		}
	}
	return nil, nil
}

func (p *pod) containersIn(s *sandbox) []*container {
	return slices.DeleteFunc(slices.Clone(p.containers), func(c *container) bool { return c.Sandbox != s.Attempt })
}
