package cri

import (
	"context"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// A call that changes something has this long from its start, even if its caller
// leaves. Runtimes undo a cancelled call badly: a container that was being started
// ends as StartError, and containerd loses track of a task, its shim and its mount.
// So only a call that hangs may be cut off, never one that is slow on a busy node.
// A sandbox takes longest, and a wait for it keeps no process of the pod alive.
const (
	linger          = 2 * time.Second
	containerLinger = 10 * time.Second
	sandboxLinger   = 30 * time.Second
)

// exclusively runs change under the key's lock. It returns as soon as ctx ends,
// while change lingers and keeps the lock. So a later call for the same key,
// a removal above all, comes after it in the runtime too.
func exclusively[T any](ctx context.Context, b *Backend, k key, linger time.Duration, change func(context.Context) (T, error)) (T, error) {
	var none T
	unlock, err := b.locks.Lock(ctx, k)
	if err != nil {
		return none, contextError(ctx)
	}
	var (
		result T
		done   = make(chan error, 1)
	)
	began := time.Now()
	call, cancel := context.WithCancel(b.lifetime)
	b.background.Go(func() {
		defer cancel()
		var err error
		result, err = change(call)
		unlock()
		done <- err
	})
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		time.AfterFunc(linger-time.Since(began), cancel)
		return none, contextError(ctx)
	}
}

// exclusivelyDo is exclusively for a change without a result.
func exclusivelyDo(ctx context.Context, b *Backend, k key, change func(context.Context) error) error {
	_, err := exclusively(ctx, b, k, linger, func(ctx context.Context) (struct{}, error) { return struct{}{}, change(ctx) })
	return err
}

// retryWhileInProgress repeats a call for as long as the runtime says that an earlier one,
// whose answer was lost, is still at the same work.
func (b *Backend) retryWhileInProgress(ctx context.Context, call func() error) error {
	giveUp := time.Now().Add(min(b.opts.RequestTimeout, 10*time.Second))
	_, err := wait.Retry(ctx, backoff.Sequence{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}, func() (bool, error) {
		err := call()
		return !isInProgress(err) || time.Now().After(giveUp), err
	})
	return err
}

func contextError(ctx context.Context) error { return withClass(backend.ErrUnknown, ctx.Err()) }
