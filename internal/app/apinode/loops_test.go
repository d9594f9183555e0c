package apinode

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
