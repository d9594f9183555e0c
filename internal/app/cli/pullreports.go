package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/images"
)

// pullReportPeriod spaces out a pull's lines among the pods' output.
const pullReportPeriod = 2 * time.Second

// pullReports turns the progress of a run's pulls into lines.
type pullReports struct {
	changed chan struct{}

	mu     sync.Mutex
	latest map[string]images.Progress
}

func newPullReports() *pullReports {
	return &pullReports{changed: make(chan struct{}, 1), latest: map[string]images.Progress{}}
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

// report says nothing of a pull that ends within one period.
func (p *pullReports) report(ctx context.Context, say func(string)) {
	for {
		select {
		case <-p.changed:
		case <-ctx.Done():
		}
		if !wait.For(ctx, pullReportPeriod) {
			return
		}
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
}
