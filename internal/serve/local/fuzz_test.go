package local

import (
	"bytes"
	"net"
	"testing"
)

// memoryConn reads and writes a buffer.
type memoryConn struct {
	net.Conn
	buffer *bytes.Buffer
}

func (c memoryConn) Read(p []byte) (int, error)  { return c.buffer.Read(p) }
func (c memoryConn) Write(p []byte) (int, error) { return c.buffer.Write(p) }

// FuzzFrames holds that the frames which are received are within the limit, and are sent as the same bytes.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02{}\x02\x00\x00\x00\x00\x03\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, input []byte) {
		var sent bytes.Buffer
		from, to := &wire{conn: memoryConn{buffer: bytes.NewBuffer(input)}}, &wire{conn: memoryConn{buffer: &sent}}
		for {
			kind, payload, err := from.receive()
			if len(payload) > maxFrameBytes {
				t.Fatalf("%d bytes are taken for a frame", len(payload))
			}
			if err != nil {
				break
			}
			if err := to.send(kind, payload); err != nil || !bytes.HasPrefix(input, sent.Bytes()) {
				t.Fatalf("%q is sent on as %q, %v", input, &sent, err)
			}
		}
	})
}
