package cri

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// SetVolume implements [backend.Backend].
func (b *Backend) SetVolume(ctx context.Context, spec backend.VolumeSpec) (err error) {
	if observer, began := b.opts.ObserveVolumes, time.Now(); observer != nil {
		defer func() { observer.VolumeSet(spec, time.Since(began), err) }()
	}
	pod, v := spec.Pod, spec.Volume
	if err := poddir.CheckNames(backend.RefOf(pod), v.Name); err != nil {
		return err
	}
	return exclusivelyDo(ctx, b, volumeKey(pod.UID, v.Name), func(ctx context.Context) error {
		if v.Image != nil { // The runtime mounts it.
			return nil
		}
		if err := b.removeMisnamedSubPaths(ctx, spec); err != nil {
			b.opts.Log.Warn("cannot remove the old sub-path mounts of a claim", "pod", backend.RefOf(pod), "volume", v.Name, "error", err)
		}
		return retryable(b.dirs.SetVolume(ctx, spec))
	})
}

// removeMisnamedSubPaths asks the runtime which containers still need the mounts that
// [poddir.Tree.HasMisnamedSubPaths] describes, and removes those of the others.
func (b *Backend) removeMisnamedSubPaths(ctx context.Context, spec backend.VolumeSpec) error {
	if spec.Volume.HostPath == nil || !b.dirs.HasMisnamedSubPaths(spec) {
		return nil
	}
	l, err := b.list(ctx, spec.Pod.UID)
	if err != nil {
		return err
	}
	var unstarted []string
	for _, c := range l.containers {
		if c.item.State == runtimeapi.ContainerState_CONTAINER_CREATED {
			unstarted = append(unstarted, c.name)
		}
	}
	return b.dirs.RemoveMisnamedSubPaths(spec, unstarted)
}

// memoryLimit returns the most memory that a pod can use: its own limit, what is
// allocatable, or all of the machine's.
func (b *Backend) memoryLimit(pod *v1.Pod) int64 {
	limit := b.machine.memory
	for _, bound := range []int64{b.opts.Allocatable.Memory().Value(), b.opts.Memory.Allocatable, b.podLimits(pod).Memory} {
		if bound > 0 {
			limit = min(limit, bound)
		}
	}
	return limit
}

// ReadVolumeFile implements [backend.VolumeReader].
func (b *Backend) ReadVolumeFile(ctx context.Context, pod backend.PodRef, name, path string, limit int64) ([]byte, error) {
	if err := poddir.CheckNames(pod, name); err != nil {
		return nil, err
	}
	data, err := wait.OrAbandon(ctx, func() ([]byte, error) { return b.dirs.ReadVolumeFile(pod.UID, name, path, limit) })
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	return data, err
}

// SetHosts implements [backend.HostsSetter].
func (b *Backend) SetHosts(_ context.Context, pod backend.PodRef, hosts []byte) error {
	if err := poddir.CheckNames(pod); err != nil {
		return err
	}
	return retryable(b.dirs.UpdateHosts(pod.UID, hosts))
}
