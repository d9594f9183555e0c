package lifecycle

import (
	"time"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Time is a moment on both clocks. Every decision uses Mono, which never jumps. Wall is
// only for timestamps that people read.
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

// WallAt returns what the wall clock will show at an instant, unless someone changes it.
func (t Time) WallAt(i Instant) time.Time { return t.Wall.Add(i.Sub(t.Mono)) }

// age estimates how long ago a wall-clock timestamp was taken. It is only for when no
// instant was kept, since the clock may have been changed in between.
func (t Time) age(stamp time.Time) time.Duration {
	if stamp.IsZero() {
		return 0
	}
	return min(max(t.Wall.Sub(stamp), 0), podspec.MaxDuration)
}

func seconds[N int32 | int64](n N) time.Duration { return podspec.Seconds(n) }

// storable returns the zero time in place of one that JSON cannot encode, which would make
// the whole record unwritable.
func storable(t time.Time) time.Time {
	if year := t.Year(); year < 1 || year > 9999 {
		return time.Time{}
	}
	return t
}

// after returns the instant d from now.
func (p *Pod) after(d time.Duration) Instant { return p.now.Mono.Add(d) }

// reached reports whether an instant is now or in the past.
func (p *Pod) reached(at Instant) bool { return at <= p.now.Mono }

// wakeAt asks for another step at an instant, if that is in the future.
func (p *Pod) wakeAt(at Instant) {
	if p.reached(at) {
		return
	}
	if p.wake == 0 || at < p.wake {
		p.wake = at
	}
}

// awaitTime reports whether an instant has been reached. If it has not, it asks for another
// step at that instant. Like every function named await, it does not block.
func (p *Pod) awaitTime(at Instant) (over bool) {
	p.wakeAt(at)
	return p.reached(at)
}
