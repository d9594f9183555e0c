package lifecycle

import (
	"time"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Time is a moment on both clocks. Every decision is taken by Mono; Wall is for
// what people read.
type Time struct {
	Wall time.Time
	Mono Instant
}

// Instant is the time since the machine booted. Zero means none.
type Instant time.Duration

// Add returns the instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time since an earlier instant.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// WallAt returns what the wall clock will show at an instant, unless it is set.
func (t Time) WallAt(i Instant) time.Time { return t.Wall.Add(i.Sub(t.Mono)) }

// age guesses how long ago someone else read the wall clock. It is for when no
// instant was kept, and the clock may have been set since.
func (t Time) age(stamp time.Time) time.Duration {
	if stamp.IsZero() {
		return 0
	}
	return min(max(t.Wall.Sub(stamp), 0), podspec.MaxDuration)
}

func seconds[N int32 | int64](n N) time.Duration { return podspec.Seconds(n) }

// storable drops a runtime's time that has no JSON form, which a record needs.
func storable(t time.Time) time.Time {
	if year := t.Year(); year < 1 || year > 9999 {
		return time.Time{}
	}
	return t
}
