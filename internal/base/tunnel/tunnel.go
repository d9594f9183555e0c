// Package tunnel passes one stream of a port-forward to the code that serves the port.
package tunnel

import (
	"io"
	"sync"
)

// Serve calls forward, and then discards what the client still sends. Bytes that
// nobody reads would block the other streams of a SPDY connection for ever.
func Serve(stream io.ReadWriteCloser, forward func(io.ReadWriteCloser) error) error {
	shared := &sharedStream{ReadWriteCloser: stream}
	err := forward(shared)
	go func() { _, _ = io.Copy(io.Discard, shared) }()
	return err
}

// sharedStream takes one reader at a time, since forward may leave one behind.
type sharedStream struct {
	io.ReadWriteCloser
	reading sync.Mutex
}

func (s *sharedStream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	return s.ReadWriteCloser.Read(p)
}
