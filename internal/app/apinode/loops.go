package apinode

import (
	"context"
	"errors"
	"sync"
)

// Loops are the running parts of a node.
type Loops []func(context.Context) error

// Add adds a loop that cannot fail.
func (l *Loops) Add(loop func(context.Context)) {
	*l = append(*l, func(ctx context.Context) error {
		loop(ctx)
		return nil
	})
}

// Run runs them all and waits for them. The first to fail ends the rest.
func (l *Loops) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(*l))
	var running sync.WaitGroup
	for i, loop := range *l {
		running.Go(func() {
			if err := loop(ctx); err != nil && ctx.Err() == nil {
				errs[i] = err
				cancel()
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
