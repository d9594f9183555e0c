package wait

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Loops are the parts of a program that run side by side until it stops.
type Loops []func(context.Context) error

// Add adds a loop that cannot fail.
func (l *Loops) Add(loop func(context.Context)) {
	*l = append(*l, func(ctx context.Context) error {
		loop(ctx)
		return nil
	})
}

// Run runs them all and waits for them. The first to fail ends the rest, and its error is
// returned. An error that comes after the context has ended is no failure.
func (l *Loops) Run(ctx context.Context) error {
	if len(*l) == 1 {
		// A goroutine would only cost its stack, in each of a process's many nodes.
		return failureOf(ctx, (*l)[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, loop := range *l {
		group.Go(func() error { return failureOf(ctx, loop) })
	}
	return group.Wait()
}

func failureOf(ctx context.Context, loop func(context.Context) error) error {
	if err := loop(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}
