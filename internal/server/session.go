package server

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/keelet/keelet/backend"
)

// The bounds of a session that the agent serves itself, as runtimes have them.
const (
	idleTimeout     = 4 * time.Hour
	creationTimeout = 30 * time.Second
)

// session adapts one container to the streaming protocols of exec and attach.
// Each method needs the backend to have the interface for it.
type session struct {
	backend backend.Backend
	key     backend.ContainerKey
	opts    *remotecommand.Options
}

func (s session) ExecInContainer(ctx context.Context, _, _, _ string, argv []string,
	stdin io.Reader, stdout, stderr io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	code, err := s.backend.(backend.Execer).Exec(ctx, s.key, argv, s.streams(ctx, stdin, stdout, stderr, resize))
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: int(code)}
	}
	return err
}

func (s session) AttachContainer(ctx context.Context, _, _, _ string,
	stdin io.Reader, stdout, stderr io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize,
) error {
	return s.backend.(backend.Attacher).Attach(ctx, s.key, s.streams(ctx, stdin, stdout, stderr, resize))
}

func (s session) streams(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, resize <-chan remotecommand.TerminalSize) backend.Streams {
	// Over WebSocket, a stream that was not asked for is not nil.
	streams := backend.Streams{TTY: s.opts.TTY}
	if s.opts.Stdin {
		streams.Stdin = stdin
	}
	if s.opts.Stdout {
		streams.Stdout = stdout
	}
	if s.opts.Stderr {
		streams.Stderr = stderr
	}
	if s.opts.TTY && resize != nil {
		sizes := make(chan backend.TerminalSize)
		streams.Resize = sizes
		go func() {
			defer close(sizes)
			for size := range resize {
				select {
				case sizes <- backend.TerminalSize(size):
				case <-ctx.Done():
				}
			}
		}()
	}
	return streams
}

// tunnel adapts one sandbox to the protocols of port-forward.
type tunnel struct {
	// ctx is the request's. The protocols' own may never end.
	ctx     context.Context
	backend backend.PortForwarder
	key     backend.SandboxKey
}

func (t tunnel) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	return t.backend.PortForward(t.ctx, t.key, port, stream)
}

// upgraded runs a handler that takes over the connection, and ties that to the
// request's context: when either ends, so does the other. By itself, net/http
// would notice neither a client that has left nor a server that is stopping.
func upgraded(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	serve(hijacker{w, ctx, cancel}, r.WithContext(ctx))
}

type hijacker struct {
	http.ResponseWriter
	ctx    context.Context
	cancel context.CancelFunc
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(h.ctx, func() { _ = conn.Close() })
	tied := tiedConn{conn, buffered, h.cancel}
	return tied, bufio.NewReadWriter(bufio.NewReader(tied), buffered.Writer), nil
}

type tiedConn struct {
	net.Conn
	buffered io.Reader
	cancel   context.CancelFunc
}

func (c tiedConn) Read(p []byte) (int, error) {
	n, err := c.buffered.Read(p)
	if err != nil {
		c.cancel()
	}
	return n, err
}
