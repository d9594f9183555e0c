package server

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// finalBytesTimeout is how long the last bytes of a client that has left may take
// to be passed on.
const finalBytesTimeout = 500 * time.Millisecond

// upgraded runs a handler that takes over the connection, and ties that to the
// request's context: when either ends, so does the other. By itself, net/http
// would notice neither a client that has left nor a server that is stopping.
func upgraded(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	h := newHijacker(w, r)
	defer h.cancel()
	serve(h, r.WithContext(h.ctx))
}

type hijacker struct {
	http.ResponseWriter
	ctx    context.Context
	cancel context.CancelFunc
	*output
}

// output counts the writes to a client that are in progress, and the bytes of the others.
type output struct{ writing, written atomic.Int64 }

func newHijacker(w http.ResponseWriter, r *http.Request) hijacker {
	ctx, cancel := context.WithCancel(r.Context())
	return hijacker{w, ctx, cancel, &output{}}
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	chunks := make(chan []byte, 8)
	tied := &tiedConn{Conn: conn, output: h.output, chunks: chunks, closed: make(chan struct{})}
	context.AfterFunc(h.ctx, func() { _ = tied.Close() })
	go func() {
		defer conn.Close()
		h.readAhead(buffered, chunks, tied.closed)
		_, _ = io.Copy(io.Discard, buffered) // See tiedConn.Close.
	}()
	return tied, bufio.NewReadWriter(bufio.NewReader(tied), bufio.NewWriter(tied)), nil
}

// readAhead notices the end of the connection even when the handler has stopped reading,
// as SPDY does after a client's GOAWAY.
func (h hijacker) readAhead(conn io.Reader, chunks chan<- []byte, closed <-chan struct{}) {
	defer h.cancel()
	buffer := make([]byte, 32<<10)
	for open := true; open; {
		n, err := conn.Read(buffer)
		select {
		case chunks <- bytes.Clone(buffer[:n]):
			open = err == nil
		case <-closed:
			open = false
		}
	}
	close(chunks)
	select {
	case <-time.After(finalBytesTimeout):
	case <-h.ctx.Done():
	}
}

// tiedConn reads what readAhead has read.
type tiedConn struct {
	net.Conn
	*output
	chunks <-chan []byte
	rest   []byte

	closing sync.Once
	closed  chan struct{}
}

func (c *tiedConn) Read(p []byte) (int, error) {
	for len(c.rest) == 0 {
		var open bool
		select {
		case c.rest, open = <-c.chunks:
		case <-c.closed:
		}
		if !open {
			return 0, io.EOF
		}
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func (c *tiedConn) Write(p []byte) (int, error) {
	c.writing.Add(1)
	defer c.writing.Add(-1)
	select {
	case <-c.closed:
		return 0, net.ErrClosed
	default:
	}
	_ = c.SetWriteDeadline(time.Now().Add(idleTimeout)) // If that fails, so does the write.
	n, err := c.Conn.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// Close ends the output, and leaves the socket open until the client closes its end.
// The kernel answers a ping to a closed socket with a reset, and then discards the
// output that a slow client has yet to receive.
//
// It returns no error, since SPDY would leave a goroutine waiting to report one.
func (c *tiedConn) Close() error {
	c.closing.Do(func() {
		close(c.closed)
		// Each of these fails only if the connection has ended already.
		_ = c.SetReadDeadline(time.Now().Add(idleTimeout))
		socket := c.Conn
		if secure, ok := socket.(*tls.Conn); ok {
			// This would wait for a write in progress, which only the socket's own end releases.
			if c.writing.Load() == 0 {
				_ = secure.CloseWrite()
			}
			socket = secure.NetConn()
		}
		if half, ok := socket.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		} else {
			_ = socket.Close()
		}
	})
	return nil
}
