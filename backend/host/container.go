package host

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/podspec"
	"github.com/keelet/keelet/internal/volume"
)

// Exit codes as container runtimes give them.
const (
	startErrorCode = 128
	signalBase     = 128
	lostCode       = 255
)

type container struct {
	pod              *pod
	name, id, dir    string
	attempt, sandbox uint32
	// started is closed once the start has succeeded or failed, ended at the exit.
	started, ended chan struct{}

	// Changing these takes the pod's files and Backend.mu; reading takes either.
	// Once one is set, no start can begin.
	launched, doomed bool
	// control leads to the supervisor. It is set before launched, if at all.
	control net.Conn

	// state needs Backend.mu.
	state backend.Container
}

func newContainer(p *pod, state backend.Container) *container {
	return &container{
		pod: p, name: state.Name, id: state.ID, attempt: state.Attempt, sandbox: state.Sandbox, state: state,
		dir:     filepath.Join(p.dir, containersDir, state.Name, strconv.FormatUint(uint64(state.Attempt), 10)),
		started: make(chan struct{}), ended: make(chan struct{}),
	}
}

func (c *container) path(entry string) string { return filepath.Join(c.dir, entry) }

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

// prepare makes a container's directory, in place of a half-made one.
func (b *Backend) prepare(c *container, spec backend.ContainerSpec) error {
	if err := volume.RemoveAll(c.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(c.path(rootDir), privateDir); err != nil {
		return err
	}
	if err := linkMounts(c, spec); err != nil {
		return err
	}
	plan, err := b.planLaunch(c, spec)
	if err != nil {
		return err
	}
	if err := writeJSON(c.path(launchFile), plan); err != nil {
		return err
	}
	if err := os.WriteFile(c.path(logFile), nil, privateFile); err != nil {
		return err
	}
	return writeJSON(c.path(containerFile), c.state)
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
		return b.stateOf(c), nil
	case <-ctx.Done():
		return backend.Container{}, ctx.Err()
	}
}

func (b *Backend) launchOnce(c *container) error {
	c.pod.files.Lock()
	defer c.pod.files.Unlock()
	switch s, _ := c.pod.sandbox(c.sandbox); {
	case c.launched:
		return nil
	case c.doomed:
		return backend.Errorf(backend.ErrAbsent, "container %s of pod %s is being removed", c.name, c.pod.ref)
	case !s.Ready:
		b.conclude(c, status{Exit: startError("the sandbox has stopped")})
	default:
		if err := b.spawnSupervisor(c); err != nil {
			return retryable(err)
		}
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
	alive := c.launched && c.state.State != backend.Exited
	b.mu.Unlock()
	if !alive {
		return nil
	}
	// If the supervisor has gone, settle is about to end the container.
	if c.control != nil {
		_ = json.NewEncoder(c.control).Encode(request{Verb: verbStop, Within: within})
	}
	select {
	case <-c.ended:
		return nil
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
	c.doomed = true
	b.mu.Unlock()
	c.pod.files.Unlock()

	if err := b.stop(ctx, c, 0); err != nil {
		return err
	}
	c.pod.files.Lock()
	defer c.pod.files.Unlock()
	return b.erase(c)
}

// erase removes a container that does not run. It needs the pod's files locked.
func (b *Backend) erase(c *container) error {
	i := slices.Index(c.pod.containers, c)
	if i < 0 {
		return nil
	}
	// The records go first, so that a half-removed container never looks unstarted.
	for _, path := range []string{c.path(socketFile), c.path(containerFile), c.dir} {
		if err := volume.RemoveAll(path); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.doomed = true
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

func startError(message string) *backend.Exit {
	return &backend.Exit{Code: startErrorCode, Reason: "StartError", Message: message, FinishedAt: time.Now()}
}
