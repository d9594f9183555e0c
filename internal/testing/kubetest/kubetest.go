// Package kubetest is a small API server in memory, for tests under
// testing/synctest. It speaks protobuf over pipes, so the real client is tested
// with it. It stores objects and checks preconditions, and validates nothing.
package kubetest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet/internal/kube"
)

// Server is an API server with one client. Objects are named by their resource
// and their name, such as "pods" and "web"; namespaces are not told apart.
type Server struct {
	Client *kube.Client
	// Log writes to what [Server.Logged] reads.
	Log    *slog.Logger
	conns  chan net.Conn
	codecs runtime.NegotiatedSerializer

	mu        sync.Mutex
	open      []net.Conn
	down      bool
	intercept func(Request) error
	admit     func(old, sent kube.Object, subresource string) error
	requests  []Request
	objects   map[string]map[string]kube.Object
	history   []change
	changed   chan struct{}
	watches   int
	dropped   chan struct{}
	logged    strings.Builder
}

// Request is a request that reached the server.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb, Resource, Name string
	Context              context.Context
}

type change struct {
	resource string
	kind     watch.EventType
	object   kube.Object
}

// New starts a server that ends with the test.
func New(t *testing.T) *Server {
	s := &Server{codecs: kube.Codecs(), conns: make(chan net.Conn), objects: map[string]map[string]kube.Object{}, changed: make(chan struct{})}
	s.dropped = make(chan struct{})
	s.Log = slog.New(slog.NewTextHandler(logWriter{s}, nil))
	server := &http.Server{Handler: http.HandlerFunc(s.serve)}
	go func() { _ = server.Serve(listener{s.conns, t.Context()}) }()
	var err error
	if s.Client, err = kube.New(s.Config(), s.Log); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.SetDown(true) })
	return s
}

// Config is for further clients.
func (s *Server) Config() *rest.Config { return &rest.Config{Host: "http://localhost", Dial: s.dial} }

func (s *Server) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	s.mu.Lock()
	if s.down {
		s.mu.Unlock()
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	s.open = append(s.open, near, far)
	s.mu.Unlock()
	select {
	case s.conns <- far:
		return near, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type listener struct {
	conns <-chan net.Conn
	ctx   context.Context
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.UnixAddr{} }

type logWriter struct{ *Server }

func (w logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logged.Write(line)
}

// Logged counts how often a text has been logged.
func (s *Server) Logged(text string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Count(s.logged.String(), text)
}

// DropWatches ends every watch without an error, as a busy server does.
func (s *Server) DropWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.dropped)
	s.dropped = make(chan struct{})
}

// SetDown breaks every connection and refuses new ones, or ends that.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down = down; down {
		for _, conn := range s.open {
			conn.Close()
		}
		s.open = nil
	}
}

// Intercept shows each later request to a function, which may delay or fail it.
func (s *Server) Intercept(intercept func(Request) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// Admit shows each later write to a function, which may refuse it or change what is stored.
// For a new object old is nil. The function must not call the server.
func (s *Server) Admit(admit func(old, sent kube.Object, subresource string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admit = admit
}

// Count counts the requests so far for a resource, with any of the verbs.
func (s *Server) Count(resource string, verbs ...string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		if r.Resource == resource && slices.Contains(verbs, r.Verb) {
			n++
		}
	}
	return n
}

// Watches counts the open watches.
func (s *Server) Watches() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches
}

// Put stores a copy of an object as another writer would, and returns it.
func Put[T kube.Object](s *Server, resource string, obj T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.storeLocked(resource, clone(obj)).DeepCopyObject().(T)
}

// Get returns a copy of an object, or nil.
func Get[T kube.Object](s *Server, resource, name string) (none T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if obj := s.objects[resource][name]; obj != nil {
		return clone(obj).(T)
	}
	return none
}

// List returns copies of a resource's objects, by name.
func List[T kube.Object](s *Server, resource string) (all []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range s.objects[resource] {
		all = append(all, clone(obj).(T))
	}
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return all
}

// Delete removes an object as another writer would.
func (s *Server) Delete(resource, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleteLocked(resource, name)
}

func clone(obj kube.Object) kube.Object { return obj.DeepCopyObject().(kube.Object) }

func (s *Server) storeLocked(resource string, obj kube.Object) kube.Object {
	if s.objects[resource] == nil {
		s.objects[resource] = map[string]kube.Object{}
	}
	kind := watch.Added
	if old := s.objects[resource][obj.GetName()]; old != nil {
		kind = watch.Modified
		obj.SetUID(old.GetUID())
	} else if obj.GetUID() == "" {
		obj.SetUID(types.UID(fmt.Sprint("uid-", len(s.history)+1)))
	}
	s.objects[resource][obj.GetName()] = obj
	s.recordLocked(change{resource, kind, obj})
	return obj
}

func (s *Server) deleteLocked(resource, name string) {
	obj := clone(s.objects[resource][name])
	delete(s.objects[resource], name)
	s.recordLocked(change{resource, watch.Deleted, obj})
}

func (s *Server) recordLocked(c change) {
	s.history = append(s.history, c)
	c.object.SetResourceVersion(fmt.Sprint(len(s.history)))
	close(s.changed)
	s.changed = make(chan struct{})
}
