package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/sys/images"
)

// pullReportPeriod spaces out a pull's lines among the pods' output.
const pullReportPeriod = 2 * time.Second

// pullReports turns the progress of a run's pulls into lines.
type pullReports struct {
	changed chan struct{}
	notes   chan string

	mu     sync.Mutex
	latest map[string]images.Progress
}

func newPullReports() *pullReports {
	return &pullReports{changed: make(chan struct{}, 1), notes: make(chan string, 64), latest: map[string]images.Progress{}}
}

func (p *pullReports) note(image string, progress images.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest[image] = progress
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// finish passes on how an image differs here from what its maker meant.
func (p *pullReports) finish(name string, image images.Image) {
	for _, note := range image.Notes {
		select {
		case p.notes <- "note: " + name + ": " + note:
		default:
		}
	}
}

// report gives no progress for a pull that ends within one period.
func (p *pullReports) report(ctx context.Context, say func(string)) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case note := <-p.notes:
			say(note)
		case <-p.changed:
			if due == nil {
				due = time.After(pullReportPeriod)
			}
		case <-due:
			due = nil
			p.sayProgress(say)
		}
	}
}

func (p *pullReports) sayProgress(say func(string)) {
	p.mu.Lock()
	latest := maps.Clone(p.latest)
	clear(p.latest)
	p.mu.Unlock()
	for _, image := range slices.Sorted(maps.Keys(latest)) {
		if layers := latest[image].Active(); len(layers) > 0 {
			say("pulling " + image + ": " + latest[image].String() + "\n" + strings.Join(layers, "\n"))
		}
	}
}
