package host

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/volume"
)

type pod struct {
	dir string

	// files orders changes to the directory. It is taken before Backend.mu, and
	// is never held while a process is awaited. Changing a field below takes
	// both locks; reading it takes either.
	files      sync.Mutex
	ref        backend.PodRef
	sandboxes  []sandbox
	containers []*container
	removed    bool
}

// describe needs Backend.mu.
func (p *pod) describe() backend.Pod {
	described := backend.Pod{Ref: p.ref}
	for _, s := range p.sandboxes {
		described.Sandboxes = append(described.Sandboxes, s.Sandbox)
	}
	for _, c := range p.containers {
		described.Containers = append(described.Containers, c.state)
	}
	return described
}

func (p *pod) sandbox(attempt uint32) (sandbox, bool) {
	for _, s := range p.sandboxes {
		if s.Attempt == attempt {
			return s, true
		}
	}
	return sandbox{}, false
}

func (p *pod) sandboxesExcept(attempt uint32) []sandbox {
	return slices.DeleteFunc(slices.Clone(p.sandboxes), func(s sandbox) bool { return s.Attempt == attempt })
}

// lockPod returns a pod with its files locked, or nil if there is none.
func (b *Backend) lockPod(ref backend.PodRef) *pod {
	b.mu.Lock()
	p := b.pods[ref.UID]
	b.mu.Unlock()
	if p == nil {
		return nil
	}
	p.files.Lock()
	if p.removed {
		p.files.Unlock()
		return nil
	}
	return p
}

// lockOrMakePod returns a pod with its files locked, unless it fails.
func (b *Backend) lockOrMakePod(ref backend.PodRef) (*pod, error) {
	if err := checkName("pod UID", string(ref.UID)); err != nil {
		return nil, err
	}
	var p *pod
	for p == nil {
		b.mu.Lock()
		if b.pods[ref.UID] == nil {
			b.pods[ref.UID] = &pod{ref: ref, dir: filepath.Join(b.podsDir(), string(ref.UID))}
		}
		b.mu.Unlock()
		p = b.lockPod(ref)
	}
	b.mu.Lock()
	p.ref = ref // One that was adopted before its first sandbox had no names.
	b.mu.Unlock()
	if err := os.MkdirAll(p.dir, privateDir); err != nil {
		p.files.Unlock()
		return nil, retryable(err)
	}
	return p, nil
}

// saveSandboxes needs the pod's files locked.
func (b *Backend) saveSandboxes(p *pod, sandboxes []sandbox) error {
	if err := jsonfile.Write(filepath.Join(p.dir, podFile), podRecord{p.ref, sandboxes}); err != nil {
		return retryable(err)
	}
	b.setSandboxes(p, sandboxes)
	return nil
}

// forceSandboxes is saveSandboxes for a teardown, which goes on even if the disk is full,
// because it may be what frees the disk.
func (b *Backend) forceSandboxes(p *pod, sandboxes []sandbox) {
	if err := b.saveSandboxes(p, sandboxes); err != nil {
		b.opts.Log.Warn("cannot record the end of a sandbox", "pod", p.ref, "error", err)
		b.setSandboxes(p, sandboxes)
	}
}

func (b *Backend) setSandboxes(p *pod, sandboxes []sandbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p.sandboxes = sandboxes
}

// RunSandbox implements [backend.Backend]. A sandbox has no address, since it
// has no network of its own, and lasts until it is stopped or the host reboots.
func (b *Backend) RunSandbox(_ context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	if err := checkPod(spec.Pod); err != nil {
		return backend.Sandbox{}, err
	}
	p, err := b.lockOrMakePod(spec.Key.Pod)
	if err != nil {
		return backend.Sandbox{}, err
	}
	defer p.files.Unlock()
	if s, ok := p.sandbox(spec.Key.Attempt); ok {
		return s.Sandbox, nil
	}
	s := backend.Sandbox{Attempt: spec.Key.Attempt, ID: newID(), Ready: true, Origin: spec.Origin, CreatedAt: time.Now()}
	if err := b.saveSandboxes(p, append(p.sandboxesExcept(s.Attempt), sandbox{s, b.bootID})); err != nil {
		return backend.Sandbox{}, err
	}
	return s, nil
}

// StopSandbox implements [backend.Backend].
func (b *Backend) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	_, err := b.stopSandbox(ctx, key)
	return err
}

// stopSandbox returns the sandbox's containers, none of which runs any more.
func (b *Backend) stopSandbox(ctx context.Context, key backend.SandboxKey) ([]*container, error) {
	p := b.lockPod(key.Pod)
	if p == nil {
		return nil, nil
	}
	if s, ok := p.sandbox(key.Attempt); ok && s.Ready {
		s.Ready = false
		b.forceSandboxes(p, append(p.sandboxesExcept(s.Attempt), s))
	}
	inside := slices.DeleteFunc(slices.Clone(p.containers), func(c *container) bool { return c.sandbox != key.Attempt })
	p.files.Unlock()

	var errs []error
	for _, c := range inside {
		errs = append(errs, b.endSupervisor(ctx, c, 0))
	}
	return inside, errors.Join(errs...)
}

// RemoveSandbox implements [backend.Backend].
func (b *Backend) RemoveSandbox(ctx context.Context, key backend.SandboxKey) error {
	inside, err := b.stopSandbox(ctx, key)
	if err != nil {
		return err
	}
	p := b.lockPod(key.Pod)
	if p == nil {
		return nil
	}
	defer p.files.Unlock()
	for _, c := range inside {
		if err := b.removeStopped(c); err != nil {
			return err
		}
	}
	b.forceSandboxes(p, p.sandboxesExcept(key.Attempt))
	return nil
}

// ReleasePod implements [backend.Backend].
func (b *Backend) ReleasePod(_ context.Context, ref backend.PodRef) error {
	p := b.lockPod(ref)
	if p == nil {
		return nil
	}
	defer p.files.Unlock()
	errs := []error{volume.RemoveAll(filepath.Join(p.dir, volumesDir)), p.removeMemoryDir()}
	for _, c := range p.containers {
		errs = append(errs, volume.RemoveAll(c.path(rootDir)))
	}
	return errors.Join(errs...)
}

// RemovePod implements [backend.Backend].
func (b *Backend) RemovePod(_ context.Context, ref backend.PodRef) error {
	p := b.lockPod(ref)
	if p == nil {
		return nil
	}
	defer p.files.Unlock()
	if len(p.sandboxes) > 0 {
		return backend.Errorf(backend.ErrRetry, "pod %s still has a sandbox", ref)
	}
	if err := p.removeMemoryDir(); err != nil {
		return err
	}
	if err := volume.RemoveAll(p.dir); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p.removed = true
	delete(b.pods, ref.UID)
	return nil
}

func newID() string { return strings.ToLower(rand.Text()) }
