package cli

import (
	"context"
	"fmt"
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
			if line := describePull(latest[image]); line != "" {
				say("pulling " + image + ": " + line)
			}
		}
	}
}

// describePull returns "" once every layer is stored.
func describePull(progress images.Progress) string {
	var parts []string
	for _, layer := range progress.Layers {
		if layer.State != images.LayerDone && layer.State != images.LayerPresent {
			parts = append(parts, fmt.Sprintf("%s %.1f/%.1f MB", layer.ID, float64(layer.Done)/1e6, float64(layer.Total)/1e6))
		}
	}
	return strings.Join(parts, ", ")
}
