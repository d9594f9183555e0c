package cri

import (
	"context"
	"net"

	"github.com/keelet/keelet/backend"
)

// Embedded is a runtime inside the agent, which no other agent can have used.
type Embedded struct {
	Dial func(context.Context) (net.Conn, error)
	// LayerDir returns the directory of a container's writable layer, which the backend then measures.
	LayerDir func(id string) string
}

// ContainerID returns the runtime's ID for a key. It fails with [backend.ErrAbsent] if there is none.
func (b *Backend) ContainerID(ctx context.Context, key backend.ContainerKey) (string, error) {
	o, err := b.find(ctx, containerKey(key))
	return o.id, err
}

// SandboxID is [Backend.ContainerID] for a sandbox.
func (b *Backend) SandboxID(ctx context.Context, key backend.SandboxKey) (string, error) {
	o, err := b.find(ctx, sandboxKey(key))
	return o.id, err
}
