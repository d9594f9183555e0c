package wait

import (
	"context"
	"sync"
	"time"
)

// OrAbandon runs a call that no context can interrupt, such as one on a mount whose server
// hangs. If the context ends first, the call is left behind.
func OrAbandon[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := call()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// ForGroup waits for a group, and reports false if it was left behind after d.
func ForGroup(group *sync.WaitGroup, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	done, _ := OrAbandon(ctx, func() (bool, error) { // The result says the same as the error.
		group.Wait()
		return true, nil
	})
	return done
}
