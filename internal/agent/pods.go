package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Pod is a pod at one moment. Nothing in it may be modified.
type Pod struct {
	// Pod has the agent's own status. While nothing can be said, that has no phase.
	Pod     *v1.Pod
	Origin  podspec.Source
	Backend backend.Backend
	Why     lifecycle.Why
	// Gone is set once the source has dropped the pod.
	Gone bool

	keys lifecycle.Keys
}

// Container returns the key of a container's newest run, or of the one before.
func (p Pod) Container(name string, previous bool) (backend.ContainerKey, error) {
	keys := p.keys.Current
	if previous {
		keys = p.keys.Previous
	}
	if key, ok := keys[name]; ok {
		return key, nil
	}
	status := &p.Pod.Status
	all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
	i := slices.IndexFunc(all, func(s v1.ContainerStatus) bool { return s.Name == name })
	switch {
	case previous:
		return backend.ContainerKey{}, absent("previous terminated container %q in pod %q not found", name, p.Pod.Name)
	case i >= 0 && all[i].State.Waiting != nil:
		return backend.ContainerKey{}, absent("container %q in pod %q is waiting to start: %s", name, p.Pod.Name, all[i].State.Waiting.Reason)
	}
	return backend.ContainerKey{}, absent("container %q in pod %q is not available", name, p.Pod.Name)
}

// Sandbox returns the key of the pod's ready sandbox.
func (p Pod) Sandbox() (backend.SandboxKey, error) {
	if p.keys.Sandbox == nil {
		return backend.SandboxKey{}, absent("pod %q has no running sandbox", p.Pod.Name)
	}
	return *p.keys.Sandbox, nil
}

func absent(format string, args ...any) error {
	return backend.Errorf(backend.ErrAbsent, format, args...)
}

// Pods returns every pod that has a spec, by namespace and name. Of several with one
// name, those that their source has dropped come last.
func (a *Agent) Pods() []Pod {
	return a.read(func(lifecycle.Identity) bool { return true })
}

// Find returns the first of [Agent.Pods] that has a name.
func (a *Agent) Find(namespace, name string) (Pod, bool) {
	pods := a.read(func(id lifecycle.Identity) bool { return id.Namespace == namespace && id.Name == name })
	if len(pods) == 0 {
		return Pod{}, false
	}
	return pods[0], true
}

// Idle reports whether the agent has no pod left, not even an orphan that it is removing.
func (a *Agent) Idle() bool { return len(a.allWorkers()) == 0 }

func (a *Agent) allWorkers() []*worker.Worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.workers))
}

func (a *Agent) read(wanted func(lifecycle.Identity) bool) []Pod {
	var pods []Pod
	for _, w := range a.allWorkers() {
		w.Read(func(p *lifecycle.Pod) {
			id := p.Identity()
			if p.Spec() == nil || !wanted(id) {
				return
			}
			pod := *p.Spec()
			pod.Status = *cmp.Or(p.Status(), &v1.PodStatus{})
			pods = append(pods, Pod{
				Pod: &pod, Origin: id.Origin, Backend: a.config.Backends[id.Backend],
				Why: p.Why(), Gone: p.Gone, keys: p.Keys(),
			})
		})
	}
	slices.SortFunc(pods, func(a, b Pod) int {
		return cmp.Or(
			cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.Pod.Name, b.Pod.Name),
			cmp.Compare(a.staleness(), b.staleness()), cmp.Compare(a.Pod.UID, b.Pod.UID))
	})
	return pods
}

func (p Pod) staleness() int {
	switch {
	case p.Gone:
		return 2
	case p.Pod.DeletionTimestamp != nil:
		return 1
	}
	return 0
}

// Restart restarts a container that may restart, and skips its back-off.
func (a *Agent) Restart(uid types.UID, container string) error {
	a.mu.Lock()
	w := a.workers[uid]
	a.mu.Unlock()
	if w == nil {
		return absent("the pod has gone")
	}
	var err error
	w.Read(func(p *lifecycle.Pod) { err = p.CanRestart(container) })
	if err == nil {
		w.Send(lifecycle.Restart{Container: container})
	}
	return err
}

// Changes returns a channel that holds a token whenever [Agent.Pods] may have changed
// since the last one was taken. It is never closed, and is dropped with the context.
func (a *Agent) Changes(ctx context.Context) <-chan struct{} { return a.changes.subscribe(ctx) }

type changes struct {
	mu          sync.Mutex
	subscribers []chan struct{}
}

func (c *changes) subscribe(ctx context.Context) <-chan struct{} {
	ch := make(chan struct{}, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribers = append(c.subscribers, ch)
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.subscribers = slices.DeleteFunc(c.subscribers, func(other chan struct{}) bool { return other == ch })
	})
	return ch
}

func (c *changes) signal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.subscribers {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}
