package backoff

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestDelaysDoubleUpToTheLimitUntilReset(t *testing.T) {
	s := Sequence{First: 2, Max: 11}
	got := []time.Duration{s.Next(), s.Next(), s.Next(), s.Next(), s.Next()}
	s.Reset()
	got = append(got, s.Next())
	if want := []time.Duration{2, 4, 8, 11, 11, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNoDelayExceedsTheLimit(t *testing.T) {
	for _, c := range []struct{ previous, first, limit time.Duration }{
		{0, 10 * time.Second, 3 * time.Second},
		{time.Hour, time.Second, time.Minute},
		{math.MaxInt64 - 1, time.Second, math.MaxInt64},
	} {
		if got := Next(c.previous, c.first, c.limit); got != c.limit {
			t.Errorf("%+v: got %v, want the limit", c, got)
		}
	}
}
