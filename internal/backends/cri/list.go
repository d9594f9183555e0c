package cri

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// listing is this backend's objects in the runtime.
type listing struct {
	info       *runtimeInfo
	sandboxes  []listed[*runtimeapi.PodSandbox]
	containers []listed[*runtimeapi.Container]
}

type listed[T any] struct {
	object
	item T
}

// list lists one pod, or all if uid is empty, and brings the index up to date.
func (b *Backend) list(ctx context.Context, uid types.UID) (listing, error) {
	p, err := b.discover(ctx)
	if err != nil {
		if b.hasNeverReachedRuntime() && ctx.Err() == nil {
			return listing{}, nil
		}
		return listing{}, err
	}
	selector := map[string]string{}
	if uid != "" {
		selector[labelPodUID] = string(uid)
	}
	began := b.index.now()
	// Containers first, so that the sandbox of a new one is not missed.
	containers, err := b.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{LabelSelector: selector},
	})
	if err != nil {
		return listing{}, withClass(backend.ErrRetry, err)
	}
	sandboxes, err := b.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{LabelSelector: selector},
	})
	if err != nil {
		return listing{}, withClass(backend.ErrRetry, err)
	}

	l := listing{info: p}
	objects := make([]object, 0, len(sandboxes.Items)+len(containers.Containers))
	attempts := make(map[string]uint32, len(sandboxes.Items))
	for _, s := range sandboxes.Items {
		if ref := refOf(s.Labels); b.owns(s.Labels) {
			o := object{key: key{pod: ref.UID, attempt: s.Metadata.GetAttempt()}, id: s.Id, ref: ref}
			attempts[s.Id] = o.attempt
			objects, l.sandboxes = append(objects, o), append(l.sandboxes, listed[*runtimeapi.PodSandbox]{o, s})
		}
	}
	for _, c := range containers.Containers {
		if ref := refOf(c.Labels); b.owns(c.Labels) && c.Metadata.GetName() != "" {
			o := object{key: key{ref.UID, c.Metadata.Name, c.Metadata.Attempt}, id: c.Id, ref: ref}
			var found bool
			if o.sandbox, found = attempts[c.PodSandboxId]; !found {
				known, _ := b.index.withID(c.Id)
				o.sandbox = known.sandbox
			}
			objects, l.containers = append(objects, o), append(l.containers, listed[*runtimeapi.Container]{o, c})
		}
	}
	b.index.merge(began, uid, objects)
	return l, nil
}

// lookUp asks the runtime for an object. It fails with ErrAbsent if there is none.
func (b *Backend) lookUp(ctx context.Context, k key) (object, error) {
	if k.pod == "" {
		return object{}, backend.Errorf(backend.ErrPermanent, "the pod has no UID")
	}
	l, err := b.list(ctx, k.pod)
	if err != nil {
		return object{}, err
	}
	for _, s := range l.sandboxes {
		if s.key == k {
			return s.object, nil
		}
	}
	for _, c := range l.containers {
		if c.key == k {
			return c.object, nil
		}
	}
	if k.isSandbox() {
		return object{}, backend.Errorf(backend.ErrAbsent, "the runtime has no sandbox %d of the pod", k.attempt)
	}
	return object{}, backend.Errorf(backend.ErrAbsent, "the runtime has no container %q (attempt %d)", k.name, k.attempt)
}

// find is lookUp, by way of the index.
func (b *Backend) find(ctx context.Context, k key) (object, error) {
	if o, ok := b.index.get(k); ok {
		return o, nil
	}
	return b.lookUp(ctx, k)
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context) ([]backend.Pod, error) {
	l, err := b.list(ctx, "")
	if err != nil {
		if ctx.Err() == nil {
			b.waitAtShims()
		}
		return nil, err
	}
	b.missed.prune(l.containers)
	onHost, err := b.podsOnHost(l.info)
	if err != nil {
		return nil, retryable(err)
	}
	return l.pods(b.trackContainer, onHost...), nil
}

// pods sorts the objects by pod, and adds those of the others that have none.
func (l listing) pods(describe func(object, containerFacts) backend.Container, others ...backend.PodRef) []backend.Pod {
	pods := make([]backend.Pod, 0, len(l.sandboxes))
	places := make(map[types.UID]int, len(l.sandboxes))
	podOf := func(ref backend.PodRef) *backend.Pod {
		if _, ok := places[ref.UID]; !ok {
			places[ref.UID] = len(pods)
			pods = append(pods, backend.Pod{Ref: ref})
		}
		return &pods[places[ref.UID]]
	}
	for _, s := range l.sandboxes {
		pod := podOf(s.ref)
		pod.Sandboxes = append(pod.Sandboxes, sandboxOf(s.item))
	}
	for _, c := range l.containers {
		pod := podOf(c.ref)
		pod.Containers = append(pod.Containers, describe(c.object, c.item))
	}
	for _, ref := range others {
		podOf(ref)
	}
	return pods
}

// podsOnHost returns the pods that have logs, then those that have a directory or a cgroup.
func (b *Backend) podsOnHost(p *runtimeInfo) ([]backend.PodRef, error) {
	// Read first, since a pod's cgroup comes after its directory and goes before it.
	var grouped []types.UID
	if p != nil && p.cgroups != nil {
		var err error
		if grouped, err = p.cgroups.Pods(); err != nil {
			return nil, err
		}
	}
	refs, err := b.logs.Pods()
	if err != nil {
		return nil, err
	}
	uids, err := b.dirs.Pods()
	if err != nil {
		return nil, err
	}
	for _, uid := range uids {
		refs = append(refs, backend.PodRef{UID: uid})
	}
	// A slice's name does not tell an underscore in a UID from a dash. The other
	// spelling would pass for an orphan, and its removal would kill the pod.
	explained := map[types.UID]bool{}
	for _, ref := range refs {
		explained[types.UID(strings.ReplaceAll(string(ref.UID), "_", "-"))] = true
	}
	for _, uid := range grouped {
		if !explained[uid] {
			refs = append(refs, backend.PodRef{UID: uid})
		}
	}
	return refs, nil
}

// Inspect implements [backend.Backend].
func (b *Backend) Inspect(ctx context.Context, ref backend.PodRef) (backend.Pod, error) {
	if err := poddir.CheckNames(ref); err != nil {
		return backend.Pod{}, err
	}
	l, err := b.list(ctx, ref.UID)
	if err != nil {
		return backend.Pod{}, err
	}
	pod := backend.Pod{Ref: ref}
	for _, s := range l.sandboxes {
		pod.Ref = s.ref
		// Only a ready sandbox has more to tell.
		if sandbox := sandboxOf(s.item); !sandbox.Ready {
			pod.Sandboxes = append(pod.Sandboxes, sandbox)
			continue
		}
		sandbox, err := b.sandboxStatus(ctx, s.object)
		if hasClass(err, backend.ErrAbsent) {
			continue
		} else if err != nil {
			return backend.Pod{}, withClass(backend.ErrRetry, err)
		}
		pod.Sandboxes = append(pod.Sandboxes, sandbox)
	}
	for _, c := range l.containers {
		container, err := b.containerStatus(ctx, c.object)
		if hasClass(err, backend.ErrAbsent) {
			continue
		} else if err != nil {
			return backend.Pod{}, withClass(backend.ErrRetry, err)
		}
		pod.Containers = append(pod.Containers, container)
	}
	if pod.Ref, err = b.logs.CompleteRef(pod.Ref); err == nil {
		pod.Traces, err = b.logs.LastAttempts(pod.Ref)
	}
	return pod, retryable(err)
}
