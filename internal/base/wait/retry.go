package wait

import (
	"context"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
)

// Retry calls try until it reports that it is done, with a back-off between the calls.
// The first call is always made. Retry returns the error of the last call, and whether
// that call was done, which it was not if the context ended during a pause.
func Retry(ctx context.Context, delays backoff.Sequence, try func() (done bool, err error)) (done bool, err error) {
	return RetryWith(ctx, delays, For, try)
}

// RetryWith is [Retry] with the caller's way to pause, which may add jitter or end early.
// Like [For], pause reports false if the context ended.
func RetryWith(
	ctx context.Context, delays backoff.Sequence, pause func(context.Context, time.Duration) bool, try func() (done bool, err error),
) (done bool, err error) {
	for {
		done, err = try()
		if done {
			return true, err
		}
		if live := pause(ctx, delays.Next()); !live {
			return false, err
		}
	}
}
