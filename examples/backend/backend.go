package main

import (
	"context"
	"crypto/rand"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
)

// Backend runs Go functions as containers. A container's image names its function.
type Backend struct {
	// EventQueue makes it a [backend.EventSource].
	backend.EventQueue
	functions map[string]Function

	mu     sync.Mutex
	pods   map[types.UID]*pod
	lastIP netip.Addr
}

type pod struct {
	ref        backend.PodRef
	sandboxes  map[uint32]backend.Sandbox
	containers map[backend.ContainerKey]*container
	volumes    map[string][]backend.File
}

// NewBackend returns a backend whose pods get loopback addresses.
func NewBackend(functions map[string]Function) *Backend {
	return &Backend{functions: functions, pods: map[types.UID]*pod{}, lastIP: netip.MustParseAddr("127.1.0.0")}
}

// lock returns a pod, which is empty if there is none. Unless keep is set, an
// empty one is not remembered. The caller must unlock.
func (b *Backend) lock(ref backend.PodRef, keep bool) *pod {
	b.mu.Lock()
	p := b.pods[ref.UID]
	if p == nil {
		p = &pod{ref, map[uint32]backend.Sandbox{}, map[backend.ContainerKey]*container{}, map[string][]backend.File{}}
	}
	if keep {
		b.pods[ref.UID] = p
	}
	return p
}

func (p *pod) snapshot() backend.Pod {
	all := backend.Pod{Ref: p.ref, Sandboxes: slices.Collect(maps.Values(p.sandboxes))}
	for _, c := range p.containers {
		all.Containers = append(all.Containers, c.Container)
	}
	return all
}

func (b *Backend) Info(context.Context) (backend.Info, error) {
	return backend.Info{Name: "functions", Version: "1.0.0"}, nil
}

func (b *Backend) List(context.Context) (pods []backend.Pod, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.pods {
		pods = append(pods, p.snapshot())
	}
	return pods, nil
}

func (b *Backend) Inspect(_ context.Context, ref backend.PodRef) (backend.Pod, error) {
	p := b.lock(ref, false)
	defer b.mu.Unlock()
	return p.snapshot(), nil
}

func (b *Backend) SetVolume(_ context.Context, spec backend.VolumeSpec) error {
	p := b.lock(backend.RefOf(spec.Pod), true)
	defer b.mu.Unlock()
	p.volumes[spec.Volume.Name] = spec.Files
	return nil
}

func (b *Backend) RunSandbox(_ context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	p := b.lock(spec.Key.Pod, true)
	defer b.mu.Unlock()
	s, exists := p.sandboxes[spec.Key.Attempt]
	if !exists {
		b.lastIP = b.lastIP.Next()
		if !b.lastIP.IsLoopback() {
			return s, backend.Errorf(backend.ErrPermanent, "no address is left")
		}
		s = backend.Sandbox{Attempt: spec.Key.Attempt, ID: rand.Text(), Ready: true, Origin: spec.Origin, IPs: []string{b.lastIP.String()}, CreatedAt: time.Now()}
		p.sandboxes[s.Attempt] = s
	}
	return s, nil
}

func (b *Backend) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	p := b.lock(key.Pod, false)
	defer b.mu.Unlock()
	if s, exists := p.sandboxes[key.Attempt]; exists {
		s.Ready, s.IPs = false, nil
		p.sandboxes[key.Attempt] = s
	}
	for _, c := range p.containers {
		if c.Sandbox == key.Attempt {
			if err := b.end(ctx, c, time.Now()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Backend) RemoveSandbox(_ context.Context, key backend.SandboxKey) error {
	p := b.lock(key.Pod, false)
	defer b.mu.Unlock()
	maps.DeleteFunc(p.containers, func(_ backend.ContainerKey, c *container) bool { return c.Sandbox == key.Attempt })
	delete(p.sandboxes, key.Attempt)
	return nil
}

func (b *Backend) CreateContainer(_ context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	p := b.lock(spec.Key.Pod, false)
	defer b.mu.Unlock()
	if p.containers[spec.Key] == nil {
		if !p.sandboxes[spec.Sandbox.Key.Attempt].Ready {
			return backend.Container{}, backend.Errorf(backend.ErrAbsent, "the sandbox has gone")
		}
		p.containers[spec.Key] = &container{spec: spec, Container: backend.Container{
			Name: spec.Key.Name, Attempt: spec.Key.Attempt, Sandbox: spec.Sandbox.Key.Attempt,
			ID: "functions://" + rand.Text(), State: backend.Created, Hash: spec.Hash, Image: spec.Container.Image,
		}}
	}
	return p.containers[spec.Key].Container, nil
}

func (b *Backend) StartContainer(_ context.Context, key backend.ContainerKey) (backend.Container, error) {
	p := b.lock(key.Pod, false)
	defer b.mu.Unlock()
	c := p.containers[key]
	switch {
	case c == nil:
		return backend.Container{}, backend.ErrAbsent
	case c.State != backend.Created:
		return c.Container, nil // A container is started at most once.
	case !p.sandboxes[c.Sandbox].Ready:
		c.failToStart("the sandbox has stopped")
	case b.functions[c.Image] == nil:
		c.failToStart("there is no function " + c.Image)
	default:
		b.Raise(backend.Event{Pod: key.Pod, Container: key.Name, Reason: "Called", Message: "the function " + c.Image})
		b.start(c, b.functions[c.Image])
	}
	return c.Container, nil
}

func (b *Backend) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	c := b.lock(key.Pod, false).containers[key]
	defer b.mu.Unlock()
	if c == nil {
		return backend.Container{}, backend.ErrAbsent
	}
	err := b.end(ctx, c, deadline)
	return c.Container, err
}

func (b *Backend) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	p := b.lock(key.Pod, false)
	defer b.mu.Unlock()
	if c := p.containers[key]; c != nil {
		if err := b.end(ctx, c, time.Now()); err != nil {
			return err
		}
	}
	delete(p.containers, key)
	return nil
}

func (b *Backend) ReleasePod(_ context.Context, ref backend.PodRef) error {
	p := b.lock(ref, false)
	defer b.mu.Unlock()
	clear(p.volumes)
	return nil
}

func (b *Backend) RemovePod(_ context.Context, ref backend.PodRef) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.pods, ref.UID)
	return nil
}
