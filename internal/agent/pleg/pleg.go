// Package pleg is the pod lifecycle event generator. It reports a backend's events, if the
// backend has a stream of them, and relists the backend to catch what the events miss.
package pleg

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// relistPeriod applies while there is an event stream. With a second for the relist
	// itself, a lost event is made up for within 15 s.
	relistPeriod = 14 * time.Second
	pollPeriod   = time.Second
	// fastPollPeriod is the shortest poll, just after a container has started.
	fastPollPeriod = 100 * time.Millisecond
	// redialPeriod is the wait after the event stream breaks.
	redialPeriod = time.Second
	// unsupportedPeriod is the wait after a runtime says that it has no stream. It is
	// asked again, because it may be upgraded or reconfigured at any time.
	unsupportedPeriod = 30 * time.Second
)

// Sink takes the events and relists. No method may block.
type Sink interface {
	// Listed gives all that the backend holds, and how long it took to say so.
	Listed(pods []backend.Pod, took time.Duration)
	Changed(change backend.Change)
	// Recovered says that the backend answers again after an outage.
	Recovered()
}

// PLEG watches one backend.
type PLEG struct {
	backend backend.Backend
	sink    Sink
	log     *slog.Logger

	streaming, relistDue atomic.Bool
	listedAt, lastStart  atomic.Pointer[time.Time]
	// redial holds at most one pending request.
	redial chan struct{}

	lister wait.Job
	// tried is when the last listing ended, and down whether it failed. Both belong to the lister.
	tried time.Time
	down  bool
}

// New returns a PLEG that does nothing until it is started.
func New(b backend.Backend, sink Sink, log *slog.Logger) *PLEG {
	p := &PLEG{backend: b, sink: sink, log: log, redial: make(chan struct{}, 1)}
	p.lastStart.Store(&time.Time{})
	p.listedAt.Store(new(time.Now()))
	return p
}

// LastListed returns when a listing last succeeded, or else when the PLEG was made.
func (p *PLEG) LastListed() time.Time { return *p.listedAt.Load() }

// Hurry says that a container has just started, and so may soon exit. Without a
// stream the polls then come faster for a while.
func (p *PLEG) Hurry() {
	if !p.streaming.Load() {
		p.lastStart.Store(new(time.Now()))
		p.lister.Wake()
	}
}

func (p *PLEG) requestRelist() {
	p.relistDue.Store(true)
	p.lister.Wake()
}

// Start feeds the sink until the context ends.
func (p *PLEG) Start(ctx context.Context, group *sync.WaitGroup) {
	if watcher, ok := backend.As[backend.Watcher](p.backend); ok {
		group.Go(func() { p.watch(ctx, watcher) })
	}
	p.relistDue.Store(true)
	p.lister.Start(ctx, group, p.listIfDue)
}

// listIfDue returns the time until the next listing.
func (p *PLEG) listIfDue(ctx context.Context) time.Duration {
	if ctx.Err() != nil {
		return wait.Finished
	}
	if requested := p.relistDue.Swap(false); requested || !time.Now().Before(p.nextList()) {
		p.down = p.list(ctx, p.down)
		p.tried = time.Now()
	}
	return time.Until(p.nextList())
}

func (p *PLEG) nextList() time.Time {
	switch {
	case p.down:
		return p.tried.Add(pollPeriod)
	case p.streaming.Load():
		return p.tried.Add(relistPeriod)
	}
	return p.tried.Add(min(max(p.tried.Sub(*p.lastStart.Load())/10, fastPollPeriod), pollPeriod))
}

// list lists the backend once, and reports whether it is down.
func (p *PLEG) list(ctx context.Context, wasDown bool) bool {
	began := time.Now()
	pods, err := p.backend.List(ctx)
	if ctx.Err() != nil {
		return wasDown
	}
	if err != nil {
		if !wasDown {
			p.log.Error("The container runtime does not answer; pods are left as they are until it does", "error", err)
		}
		return true
	}
	if wasDown {
		p.log.Info("The container runtime answers again")
		p.sink.Recovered()
		select {
		case p.redial <- struct{}{}:
		default:
		}
	}
	p.listedAt.Store(new(time.Now()))
	p.sink.Listed(pods, time.Since(began))
	return false
}

// watch keeps a subscription. Events are lost before one begins and after it ends,
// so each is followed by a listing.
func (p *PLEG) watch(ctx context.Context, watcher backend.Watcher) {
	loggedPolling := false
	for {
		err := watcher.Watch(ctx, func() {
			p.streaming.Store(true)
			p.requestRelist()
		}, p.sink.Changed)
		if wasStreaming := p.streaming.Swap(false); wasStreaming {
			p.requestRelist()
		}
		if ctx.Err() != nil {
			return
		}
		pause := redialPeriod
		unsupported := errors.Is(err, backend.ErrUnsupported)
		if unsupported {
			pause = unsupportedPeriod
			if !loggedPolling {
				p.log.Info("The container runtime has no event stream, so it is polled")
			}
		}
		loggedPolling = unsupported
		select {
		case <-ctx.Done():
			return
		case <-p.redial:
		case <-time.After(pause):
		}
	}
}
