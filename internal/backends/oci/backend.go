package oci

import (
	"context"
	"net"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// shared is what the backend takes from package cri as it is. Sessions need no stream server
// here, and there are no checkpoints.
type shared interface {
	backend.Backend
	backend.Admitter
	backend.Commander
	backend.HostsSetter
	backend.ImageCollector
	backend.Imager
	backend.Logger
	backend.MemoryWatcher
	backend.Meter
	backend.NodeDescriber
	backend.OOMWatcher
	backend.Recaller
	backend.Swapper
	backend.VolumeReader
	backend.Watcher

	CgroupDriver(ctx context.Context) (string, error)
	Pins(ctx context.Context) (map[types.UID]map[string]backend.Assigned, error)
}

// Dialer is a network that the host has no route into.
type Dialer interface {
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}
