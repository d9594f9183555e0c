// Package stepper is the shell around a state machine that many goroutines share. It has the
// machine's lock, its timer and the goroutines of its calls.
package stepper

import (
	"context"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
)

// drainTimeout is how long calls are waited for when the agent exits. No context ends one that is blocked in the kernel.
const drainTimeout = 5 * time.Second

// Stepper gives a machine one input at a time.
type Stepper[Input any] struct {
	// Mutex is held for one step or one reading of the machine, and never during I/O.
	sync.Mutex
	apply func(Input) (tickIn time.Duration, tick bool)
	timer *time.Timer
	// stepped is closed and replaced after each step.
	stepped chan struct{}

	// ctx ends with Close, and with it every call.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
}

// New returns a Stepper that works until it is closed. Apply steps the machine with the lock
// held, begins its effects, and says when it next needs the tick.
func New[Input any](tick Input, apply func(Input) (tickIn time.Duration, tick bool)) *Stepper[Input] {
	s := &Stepper[Input]{apply: apply, stepped: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.timer = time.AfterFunc(time.Hour, func() { s.Send(tick) })
	s.timer.Stop()
	return s
}

// Context ends when the Stepper is closed.
func (s *Stepper[Input]) Context() context.Context { return s.ctx }

// Close ends every call, and reports whether they have all returned in time.
func (s *Stepper[Input]) Close() (drained bool) {
	s.Lock()
	s.cancel()
	s.timer.Stop()
	s.Unlock()
	return wait.ForGroup(&s.work, drainTimeout)
}

// Go runs a call that Close waits for. It needs the lock, and a Stepper that is not closed.
func (s *Stepper[Input]) Go(call func()) { s.work.Go(call) }

// Send is Step for a caller that does not hold the lock.
func (s *Stepper[Input]) Send(in Input) {
	s.Lock()
	defer s.Unlock()
	s.Step(in)
}

// Step gives the machine an input, unless the Stepper is closed. It needs the lock.
func (s *Stepper[Input]) Step(in Input) {
	if s.ctx.Err() != nil {
		return
	}
	if delay, tick := s.apply(in); tick {
		s.timer.Reset(delay)
	} else {
		s.timer.Stop()
	}
	close(s.stepped)
	s.stepped = make(chan struct{})
}

// Await checks a condition after each step, until it holds, the context ends or the Stepper is
// closed. It needs the lock, which is let go in between.
func (s *Stepper[Input]) Await(ctx context.Context, holds func() bool) {
	for !holds() && ctx.Err() == nil && s.ctx.Err() == nil {
		stepped := s.stepped
		s.Unlock()
		select {
		case <-stepped:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.Lock()
	}
}
