package tunnel_test

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/keelet/keelet/internal/base/tunnel"
)

// soleReader notices two reads at once, which a SPDY stream does not survive.
type soleReader struct {
	net.Conn
	readers    atomic.Int32
	overlapped atomic.Bool
}

func (s *soleReader) Read(p []byte) (int, error) {
	if s.readers.Add(1) > 1 {
		s.overlapped.Store(true)
	}
	defer s.readers.Add(-1)
	return s.Conn.Read(p)
}

func TestLateBytesAreDiscardedBesideAReaderThatWasLeftBehind(t *testing.T) {
	client, server := net.Pipe()
	defer client.Close()
	stream, hungUp := &soleReader{Conn: server}, errors.New("hung up")
	err := tunnel.Serve(stream, func(conn io.ReadWriteCloser) error {
		go func() { _, _ = io.CopyN(io.Discard, conn, 500) }()
		return hungUp
	})
	if !errors.Is(err, hungUp) {
		t.Errorf("got %v", err)
	}
	for range 2000 {
		if _, err := client.Write([]byte{0}); err != nil {
			t.Fatal(err)
		}
	}
	if stream.overlapped.Load() {
		t.Error("the stream had two readers at once")
	}
}
