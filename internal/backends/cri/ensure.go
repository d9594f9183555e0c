package cri

import (
	"context"

	"github.com/keelet/keelet/backend"
)

// ensure makes a sandbox or a container unless its key exists, and describes it.
//
// It does not list first. A runtime reserves a name for each key and refuses to
// make it twice, so a listing is needed only after a refusal.
func ensure[T any](ctx context.Context, b *Backend, k key, create func() (T, error), describe func(context.Context, object) (T, error)) (T, error) {
	if o, ok := b.index.get(k); ok {
		if result, err := describe(ctx, o); !hasClass(err, backend.ErrAbsent) {
			return result, err
		}
	}
	var result T
	err := b.retryWhileInProgress(ctx, func() (err error) {
		result, err = create()
		if err == nil || !wasSent(err) {
			return err
		}
		if hasClass(err, backend.ErrUnknown) && !isInProgress(err) {
			return err
		}
		o, listErr := b.lookUp(ctx, k)
		switch {
		case hasClass(listErr, backend.ErrAbsent):
			return err
		case listErr != nil:
			return withClass(backend.ErrUnknown, err)
		case isRefusal(err) && !isInProgress(err) && k.isSandbox():
			// The runtime could not undo its work, and keeps a dead sandbox. The
			// caller must learn why; a repeat reports the sandbox.
			return withClass(backend.ErrUnknown, err)
		}
		result, err = describe(ctx, o)
		return withClass(backend.ErrUnknown, err)
	})
	return result, err
}
