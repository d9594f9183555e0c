package kube

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/backoff"
)

const (
	firstOverloadWait = time.Second
	// The waits double up to these. The shorter leaves room for several tries within a
	// lease's duration.
	maxSingleWait = 8 * time.Second
	maxFollowWait = 30 * time.Second
	// maxRetryAfter bounds what a server, or a proxy before it, can ask for.
	maxRetryAfter = 5 * time.Minute
)

// access is the way in which a request uses a resource.
type access int

const (
	single access = iota
	listing
	watching
)

// requestKind is a class of requests that are throttled together. The server queues kinds
// apart, so rejecting one says little of the others: the lease must not wait for a watch.
type requestKind struct {
	resource string
	access   access
}

// Limit bounds the rate of requests, if qps is positive. As with the kubelet, it spares
// watches and the heartbeat, and events have a limit of their own. It must be called
// before the first request.
func (c *Client) Limit(qps float64, burst int) {
	if qps > 0 {
		c.limiter = rate.NewLimiter(rate.Limit(qps), max(burst, 1))
	}
}

func (k requestKind) isLimited() bool {
	return k.access != watching && k.resource != "leases" && k.resource != "nodes" && k.resource != "events"
}

// send makes a request once it is its turn, and again for as long as the server asks for
// that. If the context ends during a wait, it returns the server's last refusal.
func (c *Client) send(ctx context.Context, kind requestKind, try func(context.Context) error) error {
	throttle := c.throttleOf(kind)
	for {
		trial, err := throttle.awaitTurn(ctx)
		if err != nil {
			return err
		}
		if c.limiter != nil && kind.isLimited() {
			if err := c.limiter.Wait(ctx); err != nil {
				return fmt.Errorf("waiting for the client's rate limit: %w", err)
			}
		}
		var answer headers
		err = try(context.WithValue(ctx, headersKey{}, &answer))
		retryAfter := answer.retryAfter
		if !isOverload(err, retryAfter) {
			if trial && ctx.Err() == nil {
				throttle.release()
			}
			return err
		}
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			retryAfter = max(retryAfter, time.Duration(seconds)*time.Second)
		}
		c.link.noteOverload(kind.resource, err)
		throttle.engage(err, retryAfter)
		// After any other failure the request may have taken effect, so the caller decides whether to retry.
		if retryAfter == 0 && !apierrors.IsTooManyRequests(err) {
			return err
		}
	}
}

// isOverload reports whether a failure comes from the server's load, and not from the request.
func isOverload(err error, retryAfter time.Duration) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		return false
	}
	switch code := status.ErrStatus.Code; code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	default:
		return code >= http.StatusInternalServerError && (retryAfter > 0 || strings.Contains(status.ErrStatus.Message, "etcdserver: "))
	}
}

func (c *Client) throttleOf(kind requestKind) *throttle {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.throttles[kind] == nil {
		t := &throttle{maxWait: maxFollowWait, maxRetryAfter: maxRetryAfter}
		if kind.access == single {
			t.maxWait = maxSingleWait
		}
		if kind.resource == "leases" {
			t.maxRetryAfter = maxSingleWait // A lease that lapses has the node's pods evicted.
		}
		c.throttles[kind] = t
	}
	return c.throttles[kind]
}

// throttle is a circuit breaker for one kind of request. Once an overloaded server has
// engaged it, it lets one trial through at a time, ever more rarely, until one passes.
// So the traffic does not grow with the number of pods.
type throttle struct {
	maxWait, maxRetryAfter time.Duration

	mu sync.Mutex
	// cause is nil unless the throttle is engaged, and released is closed when that ends.
	cause    error
	released chan struct{}
	wait     time.Duration
	next     time.Time
}

// awaitTurn reports whether the caller's request is a trial.
func (t *throttle) awaitTurn(ctx context.Context) (trial bool, _ error) {
	for {
		t.mu.Lock()
		cause, released, left := t.cause, t.released, time.Until(t.next)
		if cause != nil && left <= 0 {
			t.wait = backoff.Next(t.wait, firstOverloadWait, t.maxWait)
			t.next = time.Now().Add(jittered(t.wait))
		}
		t.mu.Unlock()
		if cause == nil || left <= 0 {
			return cause != nil, nil
		}
		select {
		case <-time.After(left):
		case <-released:
		case <-ctx.Done():
			return false, cause
		}
	}
}

func (t *throttle) engage(cause error, retryAfter time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cause == nil {
		t.released, t.wait, t.next = make(chan struct{}), firstOverloadWait, time.Now().Add(jittered(firstOverloadWait))
	}
	t.cause = cause
	if asked := time.Now().Add(jittered(min(retryAfter, t.maxRetryAfter))); asked.After(t.next) {
		t.next = asked
	}
}

func (t *throttle) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cause != nil {
		t.cause = nil
		close(t.released)
	}
}

// jittered adds up to a tenth, so that nodes do not return in step.
func jittered(d time.Duration) time.Duration { return d + rand.N(d/10+1) }
