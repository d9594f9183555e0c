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
	// absence is how many further looks, each after settle, must miss an object before
	// it counts as removed. A clock would also count a stall of the whole machine,
	// in which an editor cannot finish its save.
	absence = int(time.Second / settle)
	// fallback is how often the paths are read if they cannot be watched.
	fallback = 2 * time.Second
)

// Watch calls changed with a first snapshot at once, and then whenever the paths
// hold something else, until the context ends.
func (l *Loader) Watch(ctx context.Context, changed func(*Snapshot)) {
	var notifier notifier
	defer notifier.close()
	var last *Snapshot
	missing := map[manifest.Key]int{}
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
		if l.mayReturn(s, missing) {
			next = settle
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

// mayReturn counts the looks that have missed each object, and reports whether one
// of them does not count as removed yet.
func (l *Loader) mayReturn(s *Snapshot, missing map[manifest.Key]int) bool {
	present := make(map[manifest.Key]bool, len(s.Objects))
	for _, object := range s.Objects {
		present[object.Key] = true
	}
	for key := range missing {
		if present[key] || l.objects[key] == nil {
			delete(missing, key)
		}
	}
	recent := false
	for key := range l.objects {
		if !present[key] {
			missing[key]++
			recent = recent || missing[key] <= absence
		}
	}
	return recent
}

func (s *Snapshot) same(other *Snapshot) bool {
	return other != nil && s.Saving == other.Saving &&
		slices.Equal(s.Objects, other.Objects) &&
		slices.Equal(s.Problems, other.Problems) &&
		slices.Equal(s.Missing, other.Missing)
}
