package hollow

import "github.com/keelet/keelet/backend"

// The methods in this file inject faults, and work during an outage too.
// Those with a key report whether they found something to act on.

// Exit ends a running container. The exit's time is filled in, and so is its
// reason if that is empty.
func (b *Backend) Exit(key backend.ContainerKey, exit backend.Exit) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.findContainer(key)
	if c == nil || c.State != backend.Running {
		return false
	}
	b.exit(c, exit)
	return true
}

// Vanish removes a container without ever showing its exit. Only its attempt stays, in Traces.
func (b *Backend) Vanish(key backend.ContainerKey) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.findContainer(key)
	if c == nil {
		return false
	}
	if c.State != backend.Created {
		if c.pod.vanished == nil {
			c.pod.vanished = map[string]uint32{}
		}
		c.pod.vanished[c.Name] = max(c.pod.vanished[c.Name], c.Attempt)
	}
	c.end(backend.Exit{Code: killedCode})
	b.remove(c)
	return true
}

// KillSandbox makes a ready sandbox die. As when a pause process dies, its
// containers run on and its address stays in use until it is stopped.
func (b *Backend) KillSandbox(key backend.SandboxKey) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, s := b.findSandbox(key)
	if s == nil || !s.Ready {
		return false
	}
	b.markUnready(p, s)
	return true
}

// SetProbe fixes the result of a container's probe, whatever its script says.
func (b *Backend) SetProbe(key backend.ContainerKey, kind backend.ProbeKind, passes bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.findContainer(key)
	if c == nil {
		return false
	}
	if c.probeOverrides == nil {
		c.probeOverrides = map[backend.ProbeKind]bool{}
	}
	c.probeOverrides[kind] = passes
	return true
}

// SetUnreachable begins or ends an outage: watches break and calls fail with
// [backend.ErrRetry], while containers go on with their scripts.
func (b *Backend) SetUnreachable(unreachable bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unreachable = unreachable
	if unreachable {
		for w := range b.watchers {
			close(w.broken)
		}
		clear(b.watchers)
	}
}

// SetMuted begins or ends a time in which watchers miss every change.
func (b *Backend) SetMuted(muted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.muted = muted
}
