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
	// slowSave is how often a file is tried that has been written to for longer than patience.
	slowSave = time.Second
	// fallback is how often the paths are read if they cannot be watched.
	fallback = 2 * time.Second
)

// Watch calls changed with a first snapshot at once, and then whenever the paths
// hold something else, until the context ends.
func (l *Loader) Watch(ctx context.Context, changed func(*Snapshot)) {
	var notifier notifier
	defer notifier.close()
	var last *Snapshot
	var held holds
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
		if holding := held.apply(s, l.objects); holding || s.Saving {
			next = settle
		} else if len(s.overdue) > 0 {
			next = slowSave
		}
		notifier.read, notifier.polled = s.read, s.overdue
		if !s.same(last) {
			l.accept(s)
			last = s
			changed(s)
		}
		if !notifier.wait(ctx, next) {
			return
		}
	}
}

func (s *Snapshot) same(other *Snapshot) bool {
	return other != nil && s.Saving == other.Saving &&
		slices.Equal(s.Objects, other.Objects) &&
		slices.Equal(s.Problems, other.Problems) &&
		slices.Equal(s.Missing, other.Missing)
}
