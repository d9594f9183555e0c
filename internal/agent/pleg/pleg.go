// Package pleg turns a backend into news of its pods: events where it has a
// stream of them, and listings to catch what the events miss.
package pleg

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelet/keelet/backend"
)

const (
	// safetyPeriod leaves a second for the listing, so a lost event costs at most 15.
	safetyPeriod = 14 * time.Second
	pollPeriod   = time.Second
	// hurriedPeriod is the shortest poll, just after a container has started.
	hurriedPeriod = 100 * time.Millisecond
	// redialPeriod follows a broken stream, and unsupportedPeriod a runtime's word
	// that it has none. It may be upgraded or configured anew at any time.
	redialPeriod      = time.Second
	unsupportedPeriod = 30 * time.Second
)

// Sink takes the news. No method may block.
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

	streaming atomic.Bool
	listedAt  atomic.Pointer[time.Time]
	// relist, hurry and redial each hold at most one wish.
	relist, hurry, redial chan struct{}
}

// New returns a PLEG that does nothing until it is run.
func New(b backend.Backend, sink Sink, log *slog.Logger) *PLEG {
	p := &PLEG{
		backend: b, sink: sink, log: log,
		relist: make(chan struct{}, 1), hurry: make(chan struct{}, 1), redial: make(chan struct{}, 1),
	}
	p.listedAt.Store(new(time.Now()))
	return p
}

// LastListed returns when a listing last succeeded, or else when the PLEG was made.
func (p *PLEG) LastListed() time.Time { return *p.listedAt.Load() }

// Hurry says that a container has just started, and so may soon exit. Without a
// stream the polls then come faster for a while.
func (p *PLEG) Hurry() {
	if !p.streaming.Load() {
		wish(p.hurry)
	}
}

func wish(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run feeds the sink until the context ends.
func (p *PLEG) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if watcher, ok := backend.As[backend.Watcher](p.backend); ok {
		wg.Go(func() { p.watch(ctx, watcher) })
	}

	var listed, hurried time.Time
	down := false
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.hurry:
			hurried = time.Now()
			timer.Reset(time.Until(listed.Add(p.period(down, hurried))))
			continue
		case <-p.relist:
		case <-timer.C:
		}
		down = p.list(ctx, down)
		listed = time.Now()
		timer.Reset(p.period(down, hurried))
	}
}

func (p *PLEG) period(down bool, hurried time.Time) time.Duration {
	switch {
	case down:
		return pollPeriod
	case p.streaming.Load():
		return safetyPeriod
	}
	return min(max(time.Since(hurried)/10, hurriedPeriod), pollPeriod)
}

// list lists the backend once, and reports whether it is down.
func (p *PLEG) list(ctx context.Context, wasDown bool) bool {
	began := time.Now()
	pods, err := p.backend.List(ctx)
	switch {
	case ctx.Err() != nil:
		return wasDown
	case err != nil && !wasDown:
		p.log.Error("The container runtime does not answer; pods are left as they are until it does", "error", err)
		return true
	case err != nil:
		return true
	case wasDown:
		p.log.Info("The container runtime answers again")
		p.sink.Recovered()
		wish(p.redial)
	}
	p.listedAt.Store(new(time.Now()))
	p.sink.Listed(pods, time.Since(began))
	return false
}

// watch keeps a subscription. Events are lost before one begins and after it ends,
// so each is followed by a listing.
func (p *PLEG) watch(ctx context.Context, watcher backend.Watcher) {
	saidPolling := false
	for {
		err := watcher.Watch(ctx, func() {
			p.streaming.Store(true)
			wish(p.relist)
		}, p.sink.Changed)
		if p.streaming.Swap(false) {
			wish(p.relist)
		}
		if ctx.Err() != nil {
			return
		}
		pause := redialPeriod
		unsupported := errors.Is(err, backend.ErrUnsupported)
		if unsupported {
			pause = unsupportedPeriod
			if !saidPolling {
				p.log.Info("The container runtime has no event stream, so it is polled")
			}
		}
		saidPolling = unsupported
		select {
		case <-ctx.Done():
			return
		case <-p.redial:
		case <-time.After(pause):
		}
	}
}
