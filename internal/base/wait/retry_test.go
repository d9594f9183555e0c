package wait

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
)

var seconds = backoff.Sequence{First: time.Second, Max: 3 * time.Second}

func TestRetryBacksOffUntilATryIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, final := time.Now(), errors.New("final")
		var tries []time.Duration
		done, err := Retry(t.Context(), seconds, func() (bool, error) {
			tries = append(tries, time.Since(began)/time.Second)
			if len(tries) < 5 {
				return false, errors.New("passing")
			}
			return true, final
		})
		if want := []time.Duration{0, 1, 3, 6, 9}; !done || !errors.Is(err, final) || !slices.Equal(tries, want) {
			t.Errorf("got %v, %v after tries at %d, want tries at %d", done, err, tries, want)
		}
	})
}

func TestRetryTriesOnceIfTheContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		tries, busy := 0, errors.New("busy")
		done, err := Retry(ctx, seconds, func() (bool, error) {
			tries++
			return false, busy
		})
		if done || !errors.Is(err, busy) || tries != 1 {
			t.Errorf("got %v, %v after %d tries", done, err, tries)
		}
	})
}
