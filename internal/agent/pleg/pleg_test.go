package pleg_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/pleg"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a runtime whose stream and health a test sets, and the sink of its PLEG.
type rig struct {
	backend.Backend
	pleg   *pleg.PLEG
	events chan backend.Change
	cut    chan struct{}

	mu                                sync.Mutex
	down, noStream, listHangs         bool
	lists, dials, changes, recoveries int
	log                               bytes.Buffer
}

func (r *rig) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) List(ctx context.Context) (_ []backend.Pod, err error) {
	var hangs bool
	r.with(func() {
		if hangs = r.listHangs; r.down {
			err = errors.New("connection refused")
		}
	})
	if hangs {
		<-ctx.Done()
	}
	return nil, err
}

func (r *rig) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) (err error) {
	r.with(func() {
		switch r.dials++; {
		case r.down:
			err = backend.ErrRetry
		case r.noStream:
			err = backend.ErrUnsupported
		}
	})
	if err != nil {
		return err
	}
	subscribed()
	for {
		select {
		case change := <-r.events:
			changed(change)
		case <-r.cut:
			return backend.ErrRetry
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *rig) Listed([]backend.Pod, time.Duration) { r.with(func() { r.lists++ }) }
func (r *rig) Changed(backend.Change)              { r.with(func() { r.changes++ }) }
func (r *rig) Recovered()                          { r.with(func() { r.recoveries++ }) }

func (r *rig) Write(line []byte) (n int, err error) {
	r.with(func() { n, err = r.log.Write(line) })
	return n, err
}

// listsIn returns the number of listings in the next while.
func (r *rig) listsIn(d time.Duration) (n int) {
	r.with(func() { r.lists = 0 })
	time.Sleep(d)
	synctest.Wait()
	r.with(func() { n = r.lists })
	return n
}

func run(t *testing.T, noStream bool, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{noStream: noStream, events: make(chan backend.Change), cut: make(chan struct{})}
		r.pleg = pleg.New(r, r, slog.New(slog.NewTextHandler(r, nil)))
		r.pleg.Start(t.Context(), new(sync.WaitGroup))
		synctest.Wait()
		if r.lists == 0 {
			t.Fatal("no listing at the start")
		}
		test(t, r)
	})
}

func TestStreamIsBackedByASlowRelist(t *testing.T) {
	run(t, false, func(t *testing.T, r *rig) {
		r.pleg.Hurry()
		if n := r.listsIn(13 * time.Second); n != 0 {
			t.Errorf("%d listings in 13 s with a stream", n)
		}
		if n := r.listsIn(2 * time.Second); n != 1 {
			t.Errorf("%d listings by 15 s, want one for lost events", n)
		}
	})
}

func TestEventsPassAHungListing(t *testing.T) {
	run(t, false, func(t *testing.T, r *rig) {
		r.with(func() { r.listHangs = true })
		time.Sleep(time.Minute)
		r.events <- backend.Change{}
		synctest.Wait()
		if r.changes != 1 {
			t.Error("the event waited for the listing")
		}
	})
}

func TestPollsWithoutAStreamUntilThereIsOne(t *testing.T) {
	run(t, true, func(t *testing.T, r *rig) {
		if n := r.listsIn(100 * time.Second); n != 100 {
			t.Errorf("%d listings in 100 s", n)
		}
		if r.dials > 5 || strings.Count(r.log.String(), "polled") != 1 {
			t.Errorf("%d dials, and the log is:\n%s", r.dials, &r.log)
		}
		r.pleg.Hurry()
		if n := r.listsIn(time.Second); n != 10 {
			t.Errorf("%d listings in the second after a start", n)
		}
		time.Sleep(20 * time.Second)
		if n := r.listsIn(5 * time.Second); n != 5 {
			t.Errorf("%d listings in 5 s, long after the start", n)
		}
		r.with(func() { r.noStream = false })
		time.Sleep(30 * time.Second)
		if n := r.listsIn(28 * time.Second); n != 2 {
			t.Errorf("%d listings in 28 s, after the stream came", n)
		}
	})
}

func TestListsAfterEachSubscription(t *testing.T) {
	run(t, false, func(t *testing.T, r *rig) {
		r.cut <- struct{}{}
		synctest.Wait()
		if r.listsIn(time.Second) == 0 || r.dials != 2 {
			t.Errorf("%d listings and %d dials after a cut", r.lists, r.dials)
		}
		if n := r.listsIn(10 * time.Second); n != 0 {
			t.Errorf("still polling: %d listings", n)
		}
	})
}

func TestOutageIsLoggedOnceAndOutlasted(t *testing.T) {
	run(t, false, func(t *testing.T, r *rig) {
		r.with(func() { r.down = true })
		r.cut <- struct{}{}
		if n := r.listsIn(time.Hour); n != 0 {
			t.Errorf("%d failed listings were passed on", n)
		}
		r.with(func() { r.down = false })
		if r.listsIn(time.Second) == 0 || r.recoveries != 1 {
			t.Errorf("%d listings and %d recoveries within a second", r.lists, r.recoveries)
		}
		if log := r.log.String(); strings.Count(log, "\n") != 2 || !strings.Contains(log, "connection refused") {
			t.Errorf("want one line for each change:\n%s", log)
		}
		r.events <- backend.Change{}
	})
}
