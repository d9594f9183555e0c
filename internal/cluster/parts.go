package cluster

import (
	"context"
	"errors"
	"sync"
)

// parts are the loops of a node. The first to fail ends the rest.
type parts []func(context.Context) error

func (p *parts) add(loop func(context.Context)) {
	*p = append(*p, func(ctx context.Context) error {
		loop(ctx)
		return nil
	})
}

func (p *parts) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(*p))
	var running sync.WaitGroup
	for i, part := range *p {
		running.Go(func() {
			if err := part(ctx); err != nil && ctx.Err() == nil {
				errs[i] = err
				cancel()
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
