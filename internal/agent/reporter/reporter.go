// Package reporter calls a backend's [backend.NodeReporter], and passes on its valid reports.
package reporter

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/nodereport"
)

// patience is how long the first report may take before that is logged.
const patience = 10 * time.Second

// Config configures [Follow].
type Config struct {
	Reporter backend.NodeReporter
	// Take is given each valid report, and Problem each new thing that has gone wrong. They
	// are called one at a time, and must not block.
	Take    func(nodereport.Fields)
	Problem func(message string)
}

// Follow runs until the context ends. Nothing is passed on after it has returned.
func Follow(ctx context.Context, config Config) {
	f := &follower{Config: config}
	defer f.end()
	late := time.AfterFunc(patience, f.noteLate)
	defer late.Stop()
	_, _ = wait.Retry(ctx, backoff.Sequence{First: 100 * time.Millisecond, Max: 10 * time.Second}, func() (bool, error) {
		err := config.Reporter.ReportNode(ctx, f.report)
		return ctx.Err() != nil || f.returned(err), err
	})
	<-ctx.Done() // The backend may have kept the callback.
}

type follower struct {
	Config

	mu sync.Mutex
	// reported is set by the first valid report, and ended once nothing is passed on any more.
	reported, ended bool
	// invalid is why the last report was ignored, if it was, and failure is why ReportNode last failed.
	invalid error
	failure string
}

func (f *follower) report(report backend.NodeReport) error {
	err := report.Validate()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ended:
		return errors.New("the report is ignored, because the node has stopped")
	case err == nil:
		f.reported, f.invalid = true, nil
		f.Take(nodereport.FieldsOf(report))
	case f.invalid == nil || f.invalid.Error() != err.Error():
		f.invalid = err
		f.Problem(fmt.Sprintf("the backend's report of the Node is ignored: %v", err))
	}
	return err
}

// returned takes the result of ReportNode, and reports whether that was the last call.
func (f *follower) returned(err error) (done bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		if !f.reported { // The node must not wait for ever.
			f.reported = true
			f.Take(nil)
		}
		return true
	}
	// A backend may return the callback's error, which has been passed on.
	if text := err.Error(); text != f.failure && (f.invalid == nil || !strings.Contains(text, f.invalid.Error())) {
		f.failure = text
		f.Problem("the backend cannot report the Node; retrying: " + text)
	}
	return false
}

func (f *follower) noteLate() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reported && !f.ended {
		f.Problem("still waiting for the backend's first report of the Node")
	}
}

func (f *follower) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
}
