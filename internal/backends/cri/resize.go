package cri

import (
	"context"
	"fmt"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// Resize implements [backend.Resizer]. The pod's cgroup grows before its
// containers and shrinks after them, so that none is ever larger than it.
func (b *Backend) Resize(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey) error {
	return b.ResizePinned(ctx, pod, containers, nil)
}

// ResizePinned implements [backend.Assigner].
func (b *Backend) ResizePinned(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey, pinned []string) error {
	if err := poddir.CheckNames(backend.RefOf(pod)); err != nil {
		return err
	}
	return exclusivelyDo(ctx, b, podKey(pod.UID), func(ctx context.Context) error { return retryable(b.resize(ctx, pod, containers, pinned)) })
}

func (b *Backend) resize(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey, pinned []string) error {
	p, err := b.discover(ctx)
	if err != nil {
		return err
	}
	updates, err := b.resourceUpdates(ctx, pod, containers, pinned)
	if err != nil {
		return err
	}
	class, limits := backend.QOSClass(pod), b.pinnedPodLimits(pod, pinned)
	// Without a sandbox there is no cgroup yet, and RunSandbox will make it right.
	hasCgroup := p.cgroups != nil && b.machine.cgroups.Exists(p.cgroups.Pod(pod.UID, class))
	if hasCgroup {
		group := p.cgroups.Pod(pod.UID, class)
		if err := b.checkMemoryFits("the pod's", group, limits.Memory); err != nil {
			return err
		}
		leaves, _ := b.machine.cgroups.Children(group) // Without them only the kernel checks the limits.
		for name, update := range updates {
			if leaf, ok := leafOf(leaves, update.ContainerId); ok {
				if err := b.checkMemoryFits(fmt.Sprintf("container %q", name), leaf, update.Linux.MemoryLimitInBytes); err != nil {
					return err
				}
			}
		}
		if err := p.cgroups.SetPod(ctx, pod.UID, class, limits.Union(b.machine.cgroups.Limits(group))); err != nil {
			return err
		}
	}
	for name, update := range updates {
		if _, err := b.runtime.UpdateContainerResources(ctx, update); err != nil && !hasClass(err, backend.ErrAbsent) {
			return fmt.Errorf("resizing container %q: %w", name, err)
		}
	}
	if hasCgroup {
		if err := p.cgroups.SetPod(ctx, pod.UID, class, limits); err != nil {
			return err
		}
	}
	b.announceResize(ctx, pod, pinned)
	return nil
}

// resourceUpdates returns a request for each container that is still there, by name.
func (b *Backend) resourceUpdates(ctx context.Context, pod *v1.Pod, containers []backend.ContainerKey, pinned []string) (map[string]*runtimeapi.UpdateContainerResourcesRequest, error) {
	updates := map[string]*runtimeapi.UpdateContainerResourcesRequest{}
	for _, key := range containers {
		o, err := b.find(ctx, containerKey(key))
		if hasClass(err, backend.ErrAbsent) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, c := range podspec.Containers(pod) {
			if c.Name == key.Name {
				resources := b.containerResources(pod, c, pinned)
				if resources.CpuQuota == 0 && resources.CpuPeriod != 0 { // In an update, zero means no change.
					resources.CpuQuota = -1
				}
				if b.hasMemoryQoS() && b.opts.Memory.ThrottlingFactor > 0 && resources.Unified["memory.high"] == "" {
					resources.Unified["memory.high"] = "max" // Or the throttle of the old size would stay.
				}
				updates[c.Name] = &runtimeapi.UpdateContainerResourcesRequest{ContainerId: o.id, Linux: resources}
			}
		}
	}
	return updates, nil
}

// checkMemoryFits refuses to lower a limit below what is in use, which on cgroup
// v2 would kill the processes.
func (b *Backend) checkMemoryFits(whose, group string, limit int64) error {
	memory := b.machine.cgroups.Memory(group)
	if memory == nil || limit == 0 {
		return nil
	}
	// The kernel rounds a limit down to whole pages, so an unchanged one is never lower.
	if lowered := memory.Limit == 0 || uint64(limit) < memory.Limit; lowered && uint64(limit) <= memory.Usage {
		return fmt.Errorf("cannot set %s memory limit (%d) below current usage (%d)", whose, limit, memory.Usage)
	}
	return nil
}

// announceResize tells the runtime's plugins of the pod's new size. Most runtimes
// do not implement the call, and nothing depends on it.
func (b *Backend) announceResize(ctx context.Context, pod *v1.Pod, pinned []string) {
	var newest *object
	for _, o := range b.index.ofPod(pod.UID) {
		if o.isSandbox() && (newest == nil || o.attempt > newest.attempt) {
			newest = &o
		}
	}
	if newest == nil {
		return
	}
	request := &runtimeapi.UpdatePodSandboxResourcesRequest{PodSandboxId: newest.id}
	request.Resources, request.Overhead = b.sandboxResources(pod, pinned)
	if _, err := b.runtime.UpdatePodSandboxResources(ctx, request); err != nil {
		b.opts.Log.Debug("the runtime took no note of a resize", "pod", newest.ref, "error", err)
	}
}

// leafOf picks the cgroup of a container or sandbox from those below its pod's.
func leafOf(leaves []string, id string) (string, bool) {
	for _, leaf := range leaves {
		// CRI-O's monitor has a cgroup of its own, under the same ID.
		if name := path.Base(leaf); strings.Contains(name, id) && !strings.Contains(name, "conmon") {
			return leaf, true
		}
	}
	return "", false
}
