package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/supervisor"
	"github.com/keelet/keelet/internal/sys/volume"
)

// lostCode is the exit code that container runtimes give when the real one is lost.
const lostCode = 255

const noSupervisor = "the container's supervisor could not start, or was killed"

type container struct {
	pod              *pod
	name, id         string
	dir              supervisor.Dir
	attempt, sandbox uint32
	// started is closed once the start has succeeded or failed, ended at the exit.
	started, ended chan struct{}
	// unsupervised is closed once no supervisor is left to report on the container.
	unsupervised chan struct{}
	// control leads to the supervisor, if there was one. It never changes.
	control *supervisor.Client

	// Changing these takes the pod's files and Backend.mu; reading takes either.
	// Once either is set, no further start is sent to the supervisor.
	launched, removing bool

	// state needs Backend.mu.
	state backend.Container
}

func newContainer(p *pod, state backend.Container) *container {
	return &container{
		pod: p, name: state.Name, id: state.ID, attempt: state.Attempt, sandbox: state.Sandbox, state: state,
		dir:     supervisor.Dir(filepath.Join(p.dir, containersDir, state.Name, strconv.FormatUint(uint64(state.Attempt), 10))),
		started: make(chan struct{}), ended: make(chan struct{}), unsupervised: make(chan struct{}),
	}
}

func (c *container) path(entry string) string { return filepath.Join(string(c.dir), entry) }

func (c *container) marker() string { return idEnv + "=" + c.id }

// CreateContainer implements [backend.Backend].
func (b *Backend) CreateContainer(_ context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	gone := backend.Errorf(backend.ErrAbsent, "sandbox %d of pod %s has gone", spec.Sandbox.Key.Attempt, spec.Key.Pod)
	p := b.lockPod(spec.Key.Pod)
	if p == nil {
		return backend.Container{}, gone
	}
	defer p.files.Unlock()
	if c, err := b.find(spec.Key); err == nil {
		return b.stateOf(c), nil
	}
	if s, _ := p.sandbox(spec.Sandbox.Key.Attempt); !s.Ready {
		return backend.Container{}, gone
	}
	if err := checkResolved(spec); err != nil {
		return backend.Container{}, err
	}

	state := backend.Container{
		Name: spec.Key.Name, Attempt: spec.Key.Attempt, Sandbox: spec.Sandbox.Key.Attempt,
		ID: "host://" + newID(), State: backend.Created, Hash: spec.Hash, Image: spec.Container.Image,
		PreStop: podspec.PreStop(spec.Container),
	}
	if seconds := spec.Sandbox.Pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		state.Grace = podspec.Seconds(*seconds)
	}
	c := newContainer(p, state)
	if err := b.prepare(c, spec); err != nil {
		return backend.Container{}, retryable(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p.containers = append(p.containers, c)
	return state, nil
}

// prepare makes a container's directory, in place of a half-made one, and its supervisor.
func (b *Backend) prepare(c *container, spec backend.ContainerSpec) error {
	if err := errors.Join(c.removeSnapshots(), volume.RemoveAll(string(c.dir))); err != nil {
		return err
	}
	if err := os.MkdirAll(c.path(rootDir), privateDir); err != nil {
		return err
	}
	if err := linkMounts(c, spec); err != nil {
		return err
	}
	launch, err := b.supervisorSpec(c, spec)
	if err != nil {
		return err
	}
	if err := c.dir.Init(); err != nil {
		return err
	}
	if err := jsonfile.Write(c.path(containerFile), c.state); err != nil {
		return err
	}
	return b.launchSupervisor(c, launch)
}

// StartContainer implements [backend.Backend].
func (b *Backend) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	c, err := b.find(key)
	if err != nil {
		return backend.Container{}, err
	}
	if err := b.launchOnce(c); err != nil {
		return backend.Container{}, err
	}
	select {
	case <-c.started:
	case <-c.unsupervised:
		if err := b.lifetime.Err(); err != nil {
			return backend.Container{}, err
		}
		b.failUnstarted(c, noSupervisor)
	case <-ctx.Done():
		return backend.Container{}, ctx.Err()
	}
	return b.stateOf(c), nil
}

// failUnstarted ends a container whose start was asked for and can no longer happen.
func (b *Backend) failUnstarted(c *container, why string) {
	if b.stateOf(c).State == backend.Created && c.dir.IsUnstarted() {
		b.recordExit(c, supervisor.Status{Exit: supervisor.StartError(why)})
	}
}

func (b *Backend) launchOnce(c *container) error {
	c.pod.files.Lock()
	defer c.pod.files.Unlock()
	switch s, _ := c.pod.sandbox(c.sandbox); {
	case c.launched:
		return nil
	case c.removing:
		return backend.Errorf(backend.ErrAbsent, "container %s of pod %s is being removed", c.name, c.pod.ref)
	case !s.Ready:
		b.failUnstarted(c, "the sandbox has stopped")
	case c.control != nil:
		c.control.Start()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.launched = true
	return nil
}

// StopContainer implements [backend.Backend]. The supervisor keeps the deadline,
// so it holds even if the call is cancelled or the agent dies.
func (b *Backend) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	c, err := b.find(key)
	if err == nil {
		err = b.stop(ctx, c, time.Until(deadline))
	}
	if err != nil {
		return backend.Container{}, err
	}
	return b.stateOf(c), nil
}

// stop returns once a container that was launched has ended.
func (b *Backend) stop(ctx context.Context, c *container, within time.Duration) error {
	b.mu.Lock()
	waiting := !c.launched && c.state.State == backend.Created
	b.mu.Unlock()
	if waiting {
		return nil
	}
	if err := b.endSupervisor(ctx, c, within); err != nil {
		return err
	}
	b.failUnstarted(c, noSupervisor)
	return nil
}

// endSupervisor returns once a container has no process, even one that waits for its start.
func (b *Backend) endSupervisor(ctx context.Context, c *container, within time.Duration) error {
	if c.control != nil {
		c.control.Stop(within)
	}
	select {
	case <-c.unsupervised:
		return b.lifetime.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// RemoveContainer implements [backend.Backend].
func (b *Backend) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	c, err := b.find(key)
	if err != nil {
		return nil // Absence is a success.
	}
	c.pod.files.Lock()
	b.mu.Lock()
	c.removing = true
	b.mu.Unlock()
	c.pod.files.Unlock()

	if err := b.endSupervisor(ctx, c, 0); err != nil {
		return err
	}
	c.pod.files.Lock()
	defer c.pod.files.Unlock()
	return b.removeStopped(c)
}

// removeStopped removes a container that does not run. It needs the pod's files locked.
func (b *Backend) removeStopped(c *container) error {
	i := slices.Index(c.pod.containers, c)
	if i < 0 {
		return nil
	}
	// The records go first, so that a half-removed container never looks unstarted.
	for _, path := range []string{c.dir.SocketFile(), c.path(containerFile), string(c.dir)} {
		if err := volume.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := c.removeSnapshots(); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.removing = true
	c.pod.containers = slices.Delete(c.pod.containers, i, i+1)
	return nil
}

func (b *Backend) find(key backend.ContainerKey) (*container, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.pods[key.Pod.UID]; p != nil {
		for _, c := range p.containers {
			if c.name == key.Name && c.attempt == key.Attempt {
				return c, nil
			}
		}
	}
	return nil, backend.Errorf(backend.ErrAbsent, "pod %s has no container %s, attempt %d", key.Pod, key.Name, key.Attempt)
}

func (b *Backend) stateOf(c *container) backend.Container {
	b.mu.Lock()
	defer b.mu.Unlock()
	return c.state
}
