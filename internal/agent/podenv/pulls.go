package podenv

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/keelet/keelet/backend"
)

// pullKey identifies the pulls that can be shared. It includes the credential, so that no
// pull succeeds or fails because of another pod's login. The class picks the backend.
type pullKey struct {
	class, image string
	credential   backend.Credential
}

// pulls joins equal pulls and bounds those in progress.
type pulls struct {
	// slots is nil if there is no bound.
	slots chan struct{}
	pace  *rate.Limiter

	mu     sync.Mutex
	active map[pullKey]*pull
}

type pull struct {
	waiters int
	// begun is set once the backend has been asked.
	begun  bool
	cancel context.CancelFunc

	done  chan struct{}
	image backend.Image
	err   error
}

func newPulls(limit, qps, burst int) *pulls {
	ps := &pulls{active: map[pullKey]*pull{}, pace: rate.NewLimiter(rate.Inf, 0)}
	if qps > 0 {
		ps.pace = rate.NewLimiter(rate.Limit(qps), max(burst, 1))
	}
	if limit > 0 {
		ps.slots = make(chan struct{}, limit)
	}
	return ps
}

// share waits for the pull with this key, and begins it if there is none. The
// last waiter to give up cancels it, and waits for its end.
//
// A pull that has begun may have read its tag before a push. A caller that wants the
// latest image then also waits for the next pull, which finds the layers present.
func (ps *pulls) share(ctx context.Context, key pullKey, latest bool, fetch func(context.Context) (backend.Image, error)) (backend.Image, error) {
	ps.mu.Lock()
	p := ps.active[key]
	if p == nil {
		pullCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		p = &pull{cancel: cancel, done: make(chan struct{})}
		ps.active[key] = p
		go ps.run(pullCtx, key, p, fetch)
	}
	p.waiters++
	stale := latest && p.begun
	ps.mu.Unlock()

	select {
	case <-p.done:
		if stale && p.err == nil {
			return ps.share(ctx, key, false, fetch)
		}
		return p.image, p.err
	case <-ctx.Done():
	}
	ps.mu.Lock()
	p.waiters--
	last := p.waiters == 0
	if last {
		ps.forgetLocked(key, p)
	}
	ps.mu.Unlock()
	if last {
		p.cancel()
		<-p.done
	}
	return backend.Image{}, backend.Errorf(backend.ErrRetry, "pull: %w", ctx.Err())
}

func (ps *pulls) run(ctx context.Context, key pullKey, p *pull, fetch func(context.Context) (backend.Image, error)) {
	defer func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		ps.forgetLocked(key, p)
		p.cancel()
		close(p.done)
	}()
	if ps.slots != nil {
		select {
		case ps.slots <- struct{}{}:
			defer func() { <-ps.slots }()
		case <-ctx.Done():
			p.err = ctx.Err()
			return
		}
	}
	if p.err = ps.pace.Wait(ctx); p.err != nil {
		return
	}
	ps.mu.Lock()
	p.begun = true
	ps.mu.Unlock()
	p.image, p.err = fetch(ctx)
}

func (ps *pulls) forgetLocked(key pullKey, p *pull) {
	if ps.active[key] == p {
		delete(ps.active, key)
	}
}
