package kube

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// firstRetry is very short, because the server's permissions trail a new pod by only
// milliseconds.
const firstRetry = 10 * time.Millisecond

// Backoff gives the delays between tries of a request, with jitter so that nodes do not
// retry in step.
type Backoff struct {
	Max      time.Duration
	previous time.Duration
}

// Next counts a failure, and returns the delay that follows it.
func (b *Backoff) Next() time.Duration {
	b.previous = backoff.Next(b.previous, firstRetry, b.Max)
	return lessJitter(b.previous)
}

// Reset starts again from the shortest delay.
func (b *Backoff) Reset() { b.previous = 0 }

// lessJitter takes up to a quarter off a delay.
func lessJitter(d time.Duration) time.Duration { return d - rand.N(d/4+1) }

// Retry is [wait.Retry] with the delays of a [Backoff] whose Max is limit. A delay ends
// early when the server comes back from an outage.
func (c *Client) Retry(ctx context.Context, limit time.Duration, try func() (done bool, err error)) (done bool, err error) {
	pause := func(ctx context.Context, d time.Duration) bool { return c.Pause(ctx, lessJitter(d)) }
	return wait.RetryWith(ctx, backoff.Sequence{First: firstRetry, Max: limit}, pause, try)
}
