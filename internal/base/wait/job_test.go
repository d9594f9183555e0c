package wait_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
)

func TestJobStepsAtItsStartWhenWokenOnTimeAndAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var (
			job   wait.Job
			group sync.WaitGroup
			steps []time.Duration
		)
		began, delays := time.Now(), []time.Duration{time.Second, time.Hour, wait.UntilWoken, 0}
		job.Wake()
		job.Start(ctx, &group, func(context.Context) time.Duration {
			steps = append(steps, time.Since(began))
			return delays[len(steps)-1]
		})
		time.Sleep(time.Minute)
		job.Wake()
		time.Sleep(2 * time.Hour)
		cancel()
		group.Wait()
		job.Wake()
		time.Sleep(time.Hour)
		if want := []time.Duration{0, time.Second, time.Minute, 2*time.Hour + time.Minute}; !slices.Equal(steps, want) {
			t.Errorf("steps at %v, want %v", steps, want)
		}
	})
}

func TestJobRepeatsAStepThatWakesOrTheEndInterrupt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var (
			job   wait.Job
			group sync.WaitGroup
			ended []bool
		)
		job.Start(ctx, &group, func(ctx context.Context) time.Duration {
			ended = append(ended, ctx.Err() != nil)
			time.Sleep(2 * time.Second)
			return wait.UntilWoken
		})
		time.Sleep(time.Second)
		job.Wake()
		job.Wake()
		time.Sleep(2 * time.Second)
		cancel()
		group.Wait()
		if want := []bool{false, false, true}; !slices.Equal(ended, want) {
			t.Errorf("steps saw the end: %v, want %v", ended, want)
		}
	})
}

func TestJobThatFinishesTakesNoMoreSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			job   wait.Job
			group sync.WaitGroup
		)
		steps := 0
		job.Start(t.Context(), &group, func(context.Context) time.Duration {
			steps++
			job.Wake()
			return wait.Finished
		})
		group.Wait()
		job.Wake()
		synctest.Wait()
		if steps != 1 {
			t.Errorf("%d steps, want 1", steps)
		}
	})
}
