package podenv

import (
	"context"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

// Pod serves one pod. Its methods may be called concurrently.
type Pod struct {
	env      *Env
	origin   podspec.Source
	backend  backend.Backend
	listener Listener
	spec     atomic.Pointer[v1.Pod]
	handler  atomic.Pointer[string]
	// volumes never changes, because a pod's volumes are immutable.
	volumes map[string]*volume
	// subPaths holds the mounts of a part of each volume. It never changes either.
	subPaths map[string][]*v1.VolumeMount

	envAllowance, filesAllowance allowance
	secrets                      secrets

	// ctx ends with Close, which then waits for work.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	// watchMu is held while calling Objects, so objectChanged must not take it.
	watchMu sync.Mutex
	watches map[Ref]*watched
	// watchedBytes is the sum of their sizes.
	watchedBytes int64
	// firstReads is a semaphore that bounds the objects being fetched for the first time.
	firstReads chan struct{}

	mu     sync.Mutex
	tokens map[tokenKey]*token
	// envCosts holds what each container has taken of envAllowance.
	envCosts map[string]int64
	// changes counts the changes to watched objects.
	changes uint64
	// retryOnChange is set while a call that failed waits for one of them to change.
	retryOnChange bool
}

var errClosed = backend.Errorf(backend.ErrPermanent, "the pod is being torn down")

// Listener is told when a call to a [Pod] is worth making. Its functions must not block.
type Listener struct {
	// Retry says that a call that has failed is worth repeating at once.
	Retry func()
	// VolumeStale asks for [Pod.RefreshVolume]. A caller that mounts no volume may leave it out.
	VolumeStale func(name string)
	// HostsStale asks for [Pod.RefreshHosts]. Only [Env.HostsChanged] calls it.
	HostsStale func()
}

// Open begins to serve a pod, and does no I/O.
func (e *Env) Open(pod *v1.Pod, origin podspec.Source, b backend.Backend, listener Listener) *Pod {
	p := &Pod{
		env: e, origin: origin, backend: b, listener: listener,
		volumes: map[string]*volume{}, watches: map[Ref]*watched{}, firstReads: make(chan struct{}, maxUnmeasured), tokens: map[tokenKey]*token{},
		subPaths: map[string][]*v1.VolumeMount{}, envCosts: map[string]int64{},
		envAllowance: allowance{limit: podEnvLimit}, filesAllowance: allowance{limit: podFilesLimit},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.spec.Store(pod)
	for i := range pod.Spec.Volumes {
		v := newVolume(p, pod.Spec.Volumes[i])
		p.volumes[v.spec.Name] = v
	}
	for _, c := range podspec.Containers(pod) {
		for i, m := range c.VolumeMounts {
			if m.SubPath != "" || m.SubPathExpr != "" {
				p.subPaths[m.Name] = append(p.subPaths[m.Name], &c.VolumeMounts[i])
			}
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pods[p] = struct{}{}
	return p
}

// Update gives a newer version of the pod. It does not wait.
func (p *Pod) Update(pod *v1.Pod) {
	if p.spec.Swap(pod) != pod {
		p.markVolumesStale(showsPod)
	}
}

// Close releases the pod's watches, and returns once nothing more can be written
// to its volumes. It may be repeated.
func (p *Pod) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.work.Wait()

	for _, v := range p.volumes {
		v.stopRenewal()
	}
	p.watchMu.Lock()
	for _, w := range p.watches {
		w.release()
	}
	clear(p.watches)
	p.watchMu.Unlock()

	p.env.mu.Lock()
	defer p.env.mu.Unlock()
	delete(p.env.pods, p)
}

// beginWork registers work that writes to the pod's files, which Close cancels and waits for.
// Unless it fails, the caller must use the returned context and then call done.
func (p *Pod) beginWork(ctx context.Context) (_ context.Context, done func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, nil, errClosed
	}
	p.work.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
		p.work.Done()
	}, nil
}

func (p *Pod) ref(kind Kind, name string) Ref {
	return Ref{Kind: kind, Namespace: p.spec.Load().Namespace, Name: name}
}

func (p *Pod) warn(reason, message string) {
	if events := p.env.cfg.Events; events != nil {
		events.Pod(p.spec.Load(), "", v1.EventTypeWarning, reason, message)
	}
}

func isSet(flag *bool) bool { return flag != nil && *flag }

func findContainer(pod *v1.Pod, name string) (*v1.Container, error) {
	for _, c := range podspec.Containers(pod) {
		if c.Name == name {
			return c, nil
		}
	}
	return nil, backend.Errorf(backend.ErrPermanent, "the pod has no container %q", name)
}
