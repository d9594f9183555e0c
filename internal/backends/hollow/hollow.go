// Package hollow is a backend that runs nothing: its pods exist only in memory.
// It serves `keelet hollow`, and tests of whatever drives a backend. The public
// package backend/hollow offers it without the faults and the shared addresses.
//
// It has no goroutine, file or socket, and keeps time only with package time, so
// it works under testing/synctest. Annotations on a pod script what its
// containers do; see [RunFor] and the constants beside it.
package hollow

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// Options configures a [Backend]. The zero value works.
type Options struct {
	// StartLatency is how long a sandbox takes to start.
	StartLatency time.Duration
	// Addresses gives pods their IPs. Backends that share one never give out the
	// same address. The default is a pool of the backend's own in 10.0.0.0/8.
	Addresses *AddressPool
}

// Backend is an in-memory [backend.Backend].
type Backend struct {
	opts Options

	mu          sync.Mutex
	pods        map[types.UID]*pod
	images      map[string]bool
	watchers    map[*watcher]bool
	unreachable bool
	muted       bool
}

var _ interface {
	backend.Backend
	backend.Admitter
	backend.Watcher
	backend.Imager
	backend.Commander
	backend.Execer
	backend.Prober
	backend.Logger
} = (*Backend)(nil)

// New returns an empty backend.
func New(opts Options) *Backend {
	if opts.Addresses == nil {
		opts.Addresses = NewAddressPool(netip.MustParsePrefix("10.0.0.0/8"))
	}
	return &Backend{opts: opts, pods: map[types.UID]*pod{}, images: map[string]bool{}, watchers: map[*watcher]bool{}}
}

type pod struct {
	ref        backend.PodRef
	sandboxes  []*sandbox
	containers []*container
	// vanished holds the highest attempt, by name, whose log outlived it.
	vanished map[string]uint32
}

// Info implements [backend.Backend].
func (b *Backend) Info(ctx context.Context) (backend.Info, error) {
	if err := b.lock(ctx); err != nil {
		return backend.Info{}, err
	}
	defer b.mu.Unlock()
	return backend.Info{Name: "hollow", Version: "1.0.0"}, nil
}

// List implements [backend.Backend]. Like a real runtime's, its answer has only
// what the contract demands.
func (b *Backend) List(ctx context.Context) ([]backend.Pod, error) {
	if err := b.lock(ctx); err != nil {
		return nil, err
	}
	defer b.mu.Unlock()
	pods := make([]backend.Pod, 0, len(b.pods))
	for _, p := range b.pods {
		brief := backend.Pod{Ref: p.ref}
		for _, s := range p.sandboxes {
			brief.Sandboxes = append(brief.Sandboxes, backend.Sandbox{Attempt: s.Attempt, ID: s.ID, Ready: s.Ready, Origin: s.Origin})
		}
		for _, c := range p.containers {
			brief.Containers = append(brief.Containers, backend.Container{Name: c.Name, Attempt: c.Attempt, Sandbox: c.Sandbox, ID: c.ID, State: c.State})
		}
		pods = append(pods, brief)
	}
	return pods, nil
}

// Inspect implements [backend.Backend].
func (b *Backend) Inspect(ctx context.Context, ref backend.PodRef) (backend.Pod, error) {
	if err := b.lock(ctx); err != nil {
		return backend.Pod{}, err
	}
	defer b.mu.Unlock()
	p := b.pods[ref.UID]
	if p == nil {
		return backend.Pod{Ref: ref}, nil
	}
	full := backend.Pod{Ref: p.ref, Traces: map[string]uint32{}}
	maps.Copy(full.Traces, p.vanished)
	for _, s := range p.sandboxes {
		full.Sandboxes = append(full.Sandboxes, s.Sandbox)
	}
	for _, c := range p.containers {
		full.Containers = append(full.Containers, c.Container)
		if c.State != backend.Created {
			full.Traces[c.Name] = max(full.Traces[c.Name], c.Attempt)
		}
	}
	return full, nil
}

// SetVolume implements [backend.Backend]. It keeps no file, since no container could read one.
func (b *Backend) SetVolume(ctx context.Context, spec backend.VolumeSpec) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	b.ensurePod(backend.RefOf(spec.Pod))
	return nil
}

// ReleasePod implements [backend.Backend].
func (b *Backend) ReleasePod(ctx context.Context, _ backend.PodRef) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	b.mu.Unlock()
	return nil
}

// RemovePod implements [backend.Backend].
func (b *Backend) RemovePod(ctx context.Context, ref backend.PodRef) error {
	if err := b.lock(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if p := b.pods[ref.UID]; p != nil && len(p.sandboxes) > 0 {
		return backend.Errorf(backend.ErrRetry, "pod %s still has a sandbox", ref)
	}
	delete(b.pods, ref.UID)
	return nil
}

var errUnreachable = backend.Errorf(backend.ErrRetry, "the hollow runtime is out of reach")

// lock begins a call. It holds the mutex unless it fails.
func (b *Backend) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	if b.unreachable {
		b.mu.Unlock()
		return errUnreachable
	}
	return nil
}

func (b *Backend) ensurePod(ref backend.PodRef) *pod {
	if b.pods[ref.UID] == nil {
		b.pods[ref.UID] = &pod{ref: ref}
	}
	return b.pods[ref.UID]
}

// newID is random, since tools take a container's ID to be unique in its cluster.
func newID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

// sleep waits for the duration, unless the context ends or interrupt closes first.
func sleep(ctx context.Context, d time.Duration, interrupt <-chan struct{}) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
	case <-interrupt:
	}
	return nil
}
