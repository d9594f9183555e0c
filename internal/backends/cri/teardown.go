package cri

import (
	"context"
	"errors"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/poddir"
)

// ReleasePod implements [backend.Backend].
func (b *Backend) ReleasePod(ctx context.Context, pod backend.PodRef) (err error) {
	if observer, began := b.opts.ObserveVolumes, time.Now(); observer != nil {
		defer func() { observer.VolumesReleased(pod.UID, time.Since(began), err) }()
	}
	if err := poddir.CheckNames(pod); err != nil {
		return err
	}
	if err := b.locks.Await(ctx, func(k key) bool { return k.pod == pod.UID }); err != nil {
		return contextError(ctx)
	}
	return exclusivelyDo(ctx, b, podKey(pod.UID), func(ctx context.Context) error { return b.release(ctx, pod) })
}

func (b *Backend) release(ctx context.Context, pod backend.PodRef) error {
	// The cgroup goes first, and with it any process that could still write.
	p, err := b.discover(ctx)
	if err != nil && !b.hasNeverReachedRuntime() {
		return err
	}
	if err == nil && p.cgroups != nil {
		if err := p.cgroups.RemovePod(ctx, pod.UID); err != nil {
			return retryable(err)
		}
	}
	b.counts.Forget(pod.UID)
	return retryable(b.dirs.Release(pod.UID))
}

// RemovePod implements [backend.Backend].
func (b *Backend) RemovePod(ctx context.Context, pod backend.PodRef) error {
	if err := b.ReleasePod(ctx, pod); err != nil {
		return err
	}
	return exclusivelyDo(ctx, b, podKey(pod.UID), func(context.Context) error {
		for _, o := range b.index.ofPod(pod.UID) {
			b.index.forget(o.key)
			b.rotator.Drop(o.id)
		}
		return retryable(errors.Join(b.logs.RemovePod(pod.UID), b.dirs.Remove(pod.UID)))
	})
}
