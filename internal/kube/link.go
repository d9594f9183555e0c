package kube

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

type linkState int

const (
	up linkState = iota
	unreachable
	unauthorized
)

// link follows whether the server can be used at all, and logs each change.
type link struct {
	host string
	log  *slog.Logger

	mu    sync.Mutex
	state linkState
	back  chan struct{}
}

func newLink(host string, log *slog.Logger) *link {
	return &link{host: host, log: log, back: make(chan struct{})}
}

// recovery returns a channel that is closed when the next outage ends.
func (l *link) recovery() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.back
}

func (l *link) set(state linkState, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == l.state {
		return
	}
	l.state = state
	switch state {
	case up:
		l.log.Info("the API server is back", "server", l.host)
		close(l.back)
		l.back = make(chan struct{})
	case unreachable:
		l.log.Warn("the API server is unreachable; pods keep running", "server", l.host, "error", err)
	case unauthorized:
		l.log.Error("the API server rejects the node's credentials; pods keep running", "server", l.host)
	}
}

// observed tells a link how each request fared.
type observed struct {
	next http.RoundTripper
	link *link
}

func (o observed) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(req)
	switch {
	case errors.Is(req.Context().Err(), context.Canceled) || errors.Is(err, net.ErrClosed):
		// The client itself ended the request.
	case err != nil:
		o.link.set(unreachable, err)
	case resp.StatusCode == http.StatusUnauthorized:
		o.link.set(unauthorized, nil)
	default:
		o.link.set(up, nil)
	}
	return resp, err
}

// Refused reports whether the server answered a request and turned it down. The
// client itself logs every other failure, as an outage.
func Refused(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code != http.StatusUnauthorized
}

// Trouble logs the refusals of one repeated request, once per change of cause.
// It is not safe for concurrent use.
type Trouble struct {
	Log *slog.Logger
	// Task completes "cannot …".
	Task string
	last string
}

// Note takes the result of one try.
func (t *Trouble) Note(err error) {
	switch {
	case err == nil && t.last != "":
		t.last = ""
		t.Log.Info("can " + t.Task + " again")
	case Refused(err) && err.Error() != t.last:
		t.last = err.Error()
		t.Log.Warn("cannot "+t.Task+"; retrying", "error", err)
	}
}

// Backoff gives the waits between tries. The first ones are very short, since
// the server's permissions trail a new pod by milliseconds.
type Backoff struct {
	Max  time.Duration
	wait time.Duration
}

// Next returns the next wait, with jitter so that nodes do not retry in step.
func (b *Backoff) Next() time.Duration {
	b.wait = min(max(2*b.wait, 10*time.Millisecond), b.Max)
	return b.wait - rand.N(b.wait/4+1)
}

// Reset starts again from the shortest wait.
func (b *Backoff) Reset() { b.wait = 0 }
