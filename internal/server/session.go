package server

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/tunnel"
)

// The bounds of a session that the agent serves itself, as runtimes have them.
const (
	idleTimeout     = 4 * time.Hour
	creationTimeout = 30 * time.Second
)

// lastWordsTimeout is how long the last bytes of a client that has left may take
// to be passed on.
const lastWordsTimeout = 500 * time.Millisecond

const killedCode = 137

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
	if err != nil && ctx.Err() != nil {
		// The session was cut off, which the library would log as a fault.
		code, err = killedCode, nil
	}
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

// forwarder adapts one sandbox to the protocols of port-forward.
type forwarder struct {
	// ctx is the request's. The protocols' own may never end.
	ctx     context.Context
	backend backend.PortForwarder
	key     backend.SandboxKey
}

func (f forwarder) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	return tunnel.Serve(stream, func(conn io.ReadWriteCloser) error { return f.backend.PortForward(f.ctx, f.key, port, conn) })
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
	chunks := make(chan []byte, 8)
	go h.readAhead(buffered, chunks)
	tied := &tiedConn{Conn: conn, chunks: chunks}
	return tied, bufio.NewReadWriter(bufio.NewReader(tied), buffered.Writer), nil
}

// readAhead sees the connection end even when its user has stopped reading, as
// SPDY does after a client's farewell.
func (h hijacker) readAhead(conn io.Reader, chunks chan<- []byte) {
	defer h.cancel()
	buffer := make([]byte, 32<<10)
	for open := true; open; {
		n, err := conn.Read(buffer)
		select {
		case chunks <- bytes.Clone(buffer[:n]):
			open = err == nil
		case <-h.ctx.Done():
			open = false
		}
	}
	close(chunks)
	select {
	case <-time.After(lastWordsTimeout):
	case <-h.ctx.Done():
	}
}

// tiedConn reads what readAhead has read.
type tiedConn struct {
	net.Conn
	chunks <-chan []byte
	rest   []byte
}

func (c *tiedConn) Read(p []byte) (int, error) {
	for len(c.rest) == 0 {
		var open bool
		if c.rest, open = <-c.chunks; !open {
			return 0, io.EOF
		}
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

// Close hides the error of a connection that has ended already. SPDY would keep a
// goroutine waiting to tell somebody.
func (c *tiedConn) Close() error {
	_ = c.Conn.Close()
	return nil
}
