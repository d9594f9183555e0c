// Package wait holds the pause and the locks whose wait a context can cut short.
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
