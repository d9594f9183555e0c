package files

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

const (
	// settleTime is the pause between an event and the scan, which lets the steps of
	// an ordinary save pass.
	settleTime = 100 * time.Millisecond
	// slowSavePeriod is how often a file is tried that has been written to for longer than saveTimeout.
	slowSavePeriod = time.Second
	// fallbackPeriod is how often the paths are read if they cannot be watched.
	fallbackPeriod = 2 * time.Second
)

// Watch calls changed with a first snapshot at once, and then whenever the paths
// hold something else, until the context ends.
func (l *Loader) Watch(ctx context.Context, changed func(*Snapshot)) {
	var notifier notifier
	defer notifier.close()
	var last *Snapshot
	var debounce debouncer
	for {
		// Watching comes first, so that no change falls between the two.
		watchErr := notifier.follow(l.watched())
		s := l.scan()
		next := l.Rescan
		if watchErr != nil {
			next = fallbackPeriod
			s.Problems = append(s.Problems, manifest.Problem{
				Severity: manifest.Warning,
				Cause:    fmt.Sprintf("cannot watch the manifests, so they are read every %v: %v", fallbackPeriod, watchErr),
			})
		}
		delaying := debounce.apply(s, l.objects)
		if delaying || s.Saving {
			next = settleTime
		} else if len(s.overdue) > 0 {
			next = slowSavePeriod
		}
		notifier.read, notifier.polled = s.read, s.overdue
		if !s.same(last) {
			l.accept(s)
			last = s
			changed(s)
		}
		if live := notifier.wait(ctx, next); !live {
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
