package kube

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	maxCauses        = 32
	overloadLogEvery = time.Minute
)

var (
	errNoAnswer   = errors.New("no answer in time, from the server or from the kubeconfig's credential plugin")
	errUnreadable = errors.New("the API server's answer cannot be read")
)

type linkState int

const (
	up linkState = iota
	unreachable
	unauthorized
)

// link tracks whether the server is reachable, and logs each change and each new cause
// of failure.
type link struct {
	host string
	log  *slog.Logger

	mu    sync.Mutex
	state linkState
	back  chan struct{}
	// causes holds those that were logged in this outage.
	causes map[string]bool
	// overloadLogged is when an overload was last logged, and answered when the server last answered.
	overloadLogged, answered time.Time
}

func newLink(host string, log *slog.Logger) *link {
	return &link{host: host, log: log, back: make(chan struct{}), causes: map[string]bool{}}
}

// recovery returns a channel that is closed when the next outage ends.
func (l *link) recovery() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.back
}

func (l *link) lastAnswer() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered
}

func (l *link) set(state linkState, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was, cause := l.state, ""
	if err != nil {
		cause = Cause(err)
	}
	l.state = state
	if state != unreachable {
		l.answered = time.Now()
	}
	if state == up && was == up || state != up && l.causes[cause] {
		return
	}
	if state == up || len(l.causes) >= maxCauses {
		clear(l.causes)
	}
	if state != up {
		l.causes[cause] = true
	}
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

func (l *link) noteOverload(resource string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.overloadLogged) >= overloadLogEvery {
		l.overloadLogged = time.Now()
		l.log.Warn("the API server is overloaded; slowing down", "server", l.host, "resource", resource, "error", err)
	}
}

// incidental matches what differs between two failures of one cause: the local end of a
// connection, the time, and the number of an HTTP/2 stream.
var incidental = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\S+->|current time \S+|(?i:stream ?ID)[ =]\d+`)
})

// Cause returns a text that is the same for failures that have the same cause.
func Cause(err error) string { return incidental().ReplaceAllString(err.Error(), "") }

// observed is a transport that tells a link the outcome of each request.
type observed struct {
	next http.RoundTripper
	link *link
}

func (o observed) RoundTrip(req *http.Request) (*http.Response, error) {
	// A credential plugin that hangs does not return when the request's time is up.
	defer context.AfterFunc(req.Context(), func() {
		if errors.Is(req.Context().Err(), context.DeadlineExceeded) {
			o.link.set(unreachable, errNoAnswer)
		}
	})()
	resp, err := o.next.RoundTrip(req)
	switch {
	case errors.Is(req.Context().Err(), context.Canceled) || errors.Is(err, net.ErrClosed):
		// The client itself ended the request.
	case err != nil && req.Context().Err() != nil:
		o.link.set(unreachable, errNoAnswer)
	case err != nil:
		o.link.set(unreachable, err)
	case resp.StatusCode == http.StatusUnauthorized:
		o.link.set(unauthorized, nil)
	default:
		o.link.set(up, nil)
		headersOf(req.Context()).note(resp)
	}
	return resp, err
}

// Refused reports whether the server answered a request and turned it down, or
// answered with something unreadable. The client itself logs every other failure, as an
// outage.
func Refused(err error) bool {
	var status apierrors.APIStatus
	return errors.Is(err, errUnreadable) || errors.As(err, &status) && status.Status().Code != http.StatusUnauthorized
}

// ErrorLog logs the refusals of one repeated request, once per change of cause.
// It is not safe for concurrent use.
type ErrorLog struct {
	Log *slog.Logger
	// Task completes "cannot …".
	Task string
	// Outages has every failure logged, for a client whose own log is off.
	Outages bool
	last    string
}

// Note takes the result of one try.
func (t *ErrorLog) Note(err error) {
	switch {
	case err == nil && t.last != "":
		t.last = ""
		t.Log.Info("can " + t.Task + " again")
	case (Refused(err) || t.Outages && err != nil) && Cause(err) != t.last:
		t.last = Cause(err)
		t.Log.Warn("cannot "+t.Task+"; retrying", "error", err)
	}
}
