package stepper_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/internal/agent/stepper"
)

func TestTicksComeWhenAskedForAndEndAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inputs []string
		s := stepper.New("tick", func(in string) (time.Duration, bool) {
			inputs = append(inputs, in)
			return time.Minute, in == "wake me"
		})
		began := time.Now()
		s.Lock()
		s.Step("wake me")
		s.Await(t.Context(), func() bool { return len(inputs) == 2 })
		s.Unlock()
		if took := time.Since(began); took != time.Minute {
			t.Errorf("the tick came after %v", took)
		}
		s.Send("wake me")
		s.Send("never mind")
		time.Sleep(2 * time.Hour)
		s.Close()
		s.Send("too late")
		if want := []string{"wake me", "tick", "wake me", "never mind"}; !slices.Equal(inputs, want) {
			t.Errorf("got %q, want %q", inputs, want)
		}
	})
}

func TestCloseEndsWaitsAndLeavesAStuckCallBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stuck := stepper.New(0, func(int) (time.Duration, bool) { return 0, false }), make(chan struct{})
		defer close(stuck)
		drained := make(chan bool)
		s.Lock()
		s.Go(func() { <-stuck })
		go func() { drained <- s.Close() }()
		s.Await(t.Context(), func() bool { return false })
		s.Unlock()
		if <-drained {
			t.Error("Close did not report the call")
		}
	})
}
