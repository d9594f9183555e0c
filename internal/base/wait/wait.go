// Package wait has the ways to wait that a context can cut short: a pause, a retry loop,
// a group of loops, a job, a lock for each key, and a wait for a call that cannot be interrupted.
package wait

import (
	"context"
	"time"
)

// For waits for d, and reports false if the context ended first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
