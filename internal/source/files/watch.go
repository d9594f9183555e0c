package files

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	// settle is the pause between an event and the look, which lets the steps of
	// an ordinary save pass.
	settle = 100 * time.Millisecond
	// absence is how long an object must be missing to count as removed.
	absence = time.Second
	// fallback is how often the paths are read if they cannot be watched.
	fallback = 2 * time.Second
)

// Watch calls changed with a first snapshot at once, and then whenever the paths
// hold something else, until the context ends.
func (l *Loader) Watch(ctx context.Context, changed func(*Snapshot)) {
	var notifier notifier
	defer notifier.close()
	var last *Snapshot
	missing := map[manifest.Key]time.Time{}
	for {
		// Watching comes first, so that no change falls between the two.
		watchErr := notifier.follow(l.Paths)
		s := l.scan()
		next := l.Rescan
		if watchErr != nil {
			next = fallback
			s.Problems = append(s.Problems, manifest.Problem{
				Severity: manifest.Warning,
				Cause:    fmt.Sprintf("cannot watch the manifests, so they are read every %v: %v", fallback, watchErr),
			})
		}
		if s.Saving {
			next = settle
		}
		// Additions wait with a removal, or a renamed pod would run beside itself.
		if wait := l.untilRemoved(s, missing); wait > 0 {
			next = min(wait, settle)
		} else if !s.same(last) {
			l.accept(s)
			last = s
			changed(s)
		}
		if !notifier.wait(ctx, next) {
			return
		}
	}
}

// untilRemoved notes since when each object has been missing, and returns how
// long it is until all of them count as removed.
func (l *Loader) untilRemoved(s *Snapshot, missing map[manifest.Key]time.Time) time.Duration {
	present := make(map[manifest.Key]bool, len(s.Objects))
	for _, object := range s.Objects {
		present[object.Key] = true
	}
	for key := range missing {
		if present[key] || l.objects[key] == nil {
			delete(missing, key)
		}
	}
	var wait time.Duration
	for key := range l.objects {
		if present[key] {
			continue
		}
		if missing[key].IsZero() {
			missing[key] = time.Now()
		}
		wait = max(wait, absence-time.Since(missing[key]))
	}
	return wait
}

func (s *Snapshot) same(other *Snapshot) bool {
	return other != nil && s.Saving == other.Saving &&
		slices.Equal(s.Objects, other.Objects) &&
		slices.Equal(s.Problems, other.Problems) &&
		slices.Equal(s.Missing, other.Missing)
}
