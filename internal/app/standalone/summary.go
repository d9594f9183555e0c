package standalone

import (
	"context"
	"time"

	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/base/wait"
)

// summaryPace is the least time between two drawings, which bounds their cost in a burst of changes.
const summaryPace = 50 * time.Millisecond

// showSummary keeps the summary up to date until the context ends.
func showSummary(ctx context.Context, config Config, screen *display.Display) {
	for {
		application, changed := config.Control.Application()
		screen.Summary(application)
		select {
		case <-changed:
		case <-config.Resized:
		case <-ctx.Done():
		}
		if !wait.For(ctx, summaryPace) {
			return
		}
	}
}
