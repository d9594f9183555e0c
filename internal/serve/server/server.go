// Package server serves the kubelet's HTTPS API: logs, exec, attach and
// port-forward, the list of pods, health, stats and metrics.
//
// Every request over HTTPS is authenticated and then authorized. Nothing is measured
// until somebody asks.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/base/wait"
)

// Config configures a [Server]. It needs Pods and Metrics, or else Handler.
type Config struct {
	NodeName string
	// Address is host:port for the HTTPS API. HealthzAddress is for /healthz alone, and
	// ReadOnlyAddress for that, the pods, stats and metrics: both are plain HTTP and open
	// to all. An empty one is not served.
	Address, HealthzAddress, ReadOnlyAddress string
	TLS                                      TLS
	Auth                                     Auth

	Pods    Pods
	Metrics *Metrics
	// Handler, if set, serves every route of the HTTPS API, behind the same guard.
	Handler http.Handler
	// Meter may be nil; the routes for stats then answer 501.
	Meter backend.Meter
	// System gives the machine's IDs, which label its series.
	System v1.NodeSystemInfo
	// Configz is served as JSON on /configz.
	Configz any
	// NoDebuggingHandlers turns off logs, sessions, run, checkpoints and all of Debug.
	NoDebuggingHandlers bool
	NoCheckpoints       bool
	Debug               Debug
	Log                 *slog.Logger

	// drainTick is shorter in tests.
	drainTick time.Duration
}

// Pods is the part of [agent.Agent] that a server reads.
type Pods interface {
	Pods() []agent.Pod
	Find(namespace, name string) (agent.Pod, bool)
	FindUID(uid types.UID) (agent.Pod, bool)
	Changes(ctx context.Context) <-chan struct{}
}

// Server is the node's HTTP endpoints.
type Server struct {
	config  Config
	guard   *guard
	rates   cpuRates
	health  healthSeries
	started time.Time

	// Each may be nil.
	api, healthz, readOnly *endpoint
}

type endpoint struct {
	listener net.Listener
	server   *http.Server
}

// New checks the configuration and binds the ports, which [Server.Run] frees.
func New(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.drainTick = cmp.Or(config.drainTick, drainTick)
	s := &Server{config: config, health: newHealthSeries(), started: time.Now()}
	if config.Address != "" {
		var err error
		if s.guard, err = newGuard(config); err != nil {
			return nil, err
		}
		tlsConfig, err := newTLSConfig(config, s.guard.clientCAs)
		if err != nil {
			return nil, err
		}
		if s.api, err = s.listen(config.Address, s.handler()); err != nil {
			return nil, fmt.Errorf("the HTTPS API: %w", err)
		}
		s.api.server.TLSConfig = tlsConfig
	}
	if config.HealthzAddress != "" {
		var err error
		if s.healthz, err = s.listen(config.HealthzAddress, s.healthHandler()); err != nil {
			s.unbind()
			return nil, fmt.Errorf("the health port: %w", err)
		}
	}
	if config.ReadOnlyAddress != "" {
		var err error
		if s.readOnly, err = s.listen(config.ReadOnlyAddress, s.readOnlyHandler()); err != nil {
			s.unbind()
			return nil, fmt.Errorf("the read-only port: %w", err)
		}
	}
	return s, nil
}

func (s *Server) endpoints() []*endpoint {
	return slices.DeleteFunc([]*endpoint{s.api, s.healthz, s.readOnly}, func(e *endpoint) bool { return e == nil })
}

func (s *Server) unbind() {
	for _, e := range s.endpoints() {
		_ = e.listener.Close()
	}
}

func (s *Server) listen(address string, handler http.Handler) (*endpoint, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &endpoint{listener, &http.Server{
		Handler: handler,
		// A response may last for ever, so only the waits for a request are bounded.
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		// Port scanners and TCP health checks fail handshakes all day.
		ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}}, nil
}

// Run serves until the context ends. Then it cuts off the requests in progress,
// interactive sessions too, and waits for them. With no port to serve it returns at once.
func (s *Server) Run(ctx context.Context) error {
	var endpoints wait.Loops
	for _, e := range s.endpoints() {
		endpoints = append(endpoints, e.serve)
	}
	return endpoints.Run(ctx)
}

func (e *endpoint) serve(ctx context.Context) error {
	// Each request read-locks this, since http.Server does not wait for upgraded connections.
	var requests sync.RWMutex
	defer func() { requests.Lock() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = e.server.Close() })

	handler := e.server.Handler
	e.server.BaseContext = func(net.Listener) context.Context { return ctx }
	e.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !requests.TryRLock() {
			http.Error(w, "the agent is stopping", http.StatusServiceUnavailable)
			return
		}
		defer requests.RUnlock()
		handler.ServeHTTP(w, r)
	})
	if e.server.TLSConfig != nil {
		return e.server.ServeTLS(e.listener, "", "")
	}
	return e.server.Serve(e.listener)
}

// statusError is an error with the HTTP status that it calls for.
type statusError struct {
	error
	code int
}

func failure(code int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), code}
}

// handlerFunc is a handler that can fail until it has begun its response.
type handlerFunc func(http.ResponseWriter, *http.Request) error

func (h handlerFunc) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	code := http.StatusInternalServerError
	if known, ok := errors.AsType[statusError](err); ok {
		code = known.code
	} else if class := backend.ClassOf(err); class == backend.ErrAbsent {
		code = http.StatusNotFound
	} else if class == backend.ErrUnsupported {
		code = http.StatusNotImplemented
	}
	// There is no newline at the end: the API server quotes the body in its own errors.
	w.Header().Set("Content-Type", plainText)
	w.WriteHeader(code)
	_, _ = fmt.Fprint(w, err)
}

const plainText = "text/plain; charset=utf-8"
