package cri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	grpcpeer "google.golang.org/grpc/peer"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// conn is a connection to a runtime. It bounds each call and classes its error.
type conn struct {
	*grpc.ClientConn
	close   func() error
	machine *machine
	sockets []string
	timeout time.Duration
	observe func(string, time.Duration, error)
	// chosen is the socket that answered first.
	chosen atomic.Pointer[string]
	// failure says why the latest dial failed. It is nil after a success.
	failure atomic.Pointer[error]
}

func dial(m *machine, endpoint string, opts Options) (*conn, error) {
	c := &conn{machine: m, sockets: m.sockets(endpoint), timeout: opts.RequestTimeout, observe: opts.Observe}
	connect := c.connect
	if opts.Embedded != nil {
		connect = func(ctx context.Context, _ string) (net.Conn, error) { return opts.Embedded.Dial(ctx) }
	}
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(connect),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			// A runtime listens before it has loaded its containers.
			MinConnectTimeout: 20 * time.Second,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(80<<20)),
		// Fixed windows spare each call the pings that would size them.
		grpc.WithStaticStreamWindowSize(1<<20),
		grpc.WithStaticConnWindowSize(4<<20),
	)
	if err != nil {
		return nil, err
	}
	c.close = sync.OnceValue(c.Close)
	return c, nil
}

// connect dials the first socket that answers, and keeps to it from then on.
func (c *conn) connect(ctx context.Context, _ string) (net.Conn, error) {
	if err := c.machine.checkOS(); err != nil {
		c.failure.Store(&err)
		return nil, err
	}
	var failure error
	for _, socket := range c.candidates() {
		connection, err := c.machine.dial(ctx, "unix", socket)
		switch {
		case err == nil:
			c.chosen.CompareAndSwap(nil, &socket)
			c.failure.Store(nil)
			return connection, nil
		case errors.Is(err, fs.ErrPermission):
			failure = cmp.Or(failure, fmt.Errorf("no permission to use the container runtime at %s: run keelet as root", socket))
		case !errors.Is(err, fs.ErrNotExist):
			failure = cmp.Or(failure, fmt.Errorf("the container runtime at %s does not answer (is its service running?): %w", socket, errors.Unwrap(err)))
		}
	}
	failure = cmp.Or(failure, fmt.Errorf("no container runtime found at %s: install and start containerd or CRI-O, "+
		"or name its socket with --container-runtime-endpoint", strings.Join(c.candidates(), ", ")))
	c.failure.Store(&failure)
	return nil, failure
}

func (c *conn) candidates() []string {
	if chosen := c.chosen.Load(); chosen != nil {
		return []string{*chosen}
	}
	return c.sockets
}

// Invoke makes a call for the generated clients.
func (c *conn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	if timeout := c.timeoutFor(request); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var reached grpcpeer.Peer
	began := time.Now()
	err := c.ClientConn.Invoke(ctx, method, request, reply, append(opts, grpc.Peer(&reached))...)
	if err != nil {
		err = c.classify(ctx, path.Base(method), reached.Addr != nil, err)
	}
	if c.observe != nil {
		c.observe(operationName(path.Base(method)), time.Since(began), err)
	}
	return err
}

func (c *conn) timeoutFor(request any) time.Duration {
	switch request.(type) {
	case *runtimeapi.RunPodSandboxRequest: // It may pull the sandbox's image.
		return 2 * c.timeout
	case *runtimeapi.PullImageRequest, *runtimeapi.StopContainerRequest, *runtimeapi.ExecSyncRequest, *runtimeapi.CheckpointContainerRequest:
		return 0 // Their callers know how long they may take.
	}
	return c.timeout
}

// operationName turns RunPodSandbox into run_podsandbox.
func operationName(method string) string {
	var name strings.Builder
	for i, r := range strings.Replace(method, "PodSandbox", "Podsandbox", 1) {
		if i > 0 && unicode.IsUpper(r) {
			name.WriteByte('_')
		}
		name.WriteRune(unicode.ToLower(r))
	}
	return name.String()
}
