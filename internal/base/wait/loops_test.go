package wait

import (
	"context"
	"errors"
	"testing"
)

func TestFirstFailureEndsTheOtherLoops(t *testing.T) {
	broken := errors.New("broken")
	loops := Loops{
		func(context.Context) error { return broken },
		func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	}
	if err := loops.Run(t.Context()); !errors.Is(err, broken) || errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAnErrorAfterTheContextEndedIsNoFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	loops := Loops{func(context.Context) error { cancel(); return errors.New("cut off") }}
	if err := loops.Run(ctx); err != nil {
		t.Errorf("got %v", err)
	}
}
