//go:build linux

package tasks

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

// FuzzRequests holds that a connection's first request gets one answer, or none if it is malformed,
// whatever follows it. The container has exited, so no request runs, signals or removes anything.
func FuzzRequests(f *testing.F) {
	for _, seed := range []string{
		`{"Verb":"watch"}{"Verb":"signal","Signal":15}{"Verb":"kill"}`, `{"Verb":"ping"}`, `{"Verb":"reopen-log"}`, `{"Verb":"exec","TTY":true}`,
		`{"Verb":"attach","Stdin":true}{"Verb":"resize","Size":{"Width":80,"Height":24}}`, `{"Verb":"new"}`, `{"Verb":`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		c := newContainer(Task{}, nil, nil)
		close(c.settled)
		close(c.exited)
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		var ends [2]*net.UnixConn
		for i, fd := range fds {
			if ends[i], err = connOf(os.NewFile(uintptr(fd), "socket")); err != nil {
				t.Fatal(err)
			}
			defer ends[i].Close()
		}
		go func() {
			_, _ = ends[1].Write(append([]byte{0}, input...)) // The supervisor may hang up first.
			_ = ends[1].CloseWrite()
		}()
		go func() {
			c.answer(ends[0])
			_ = ends[0].CloseWrite()
		}()
		_ = ends[1].SetReadDeadline(time.Now().Add(time.Minute))
		answer, err := io.ReadAll(ends[1])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the answer does not end")
		}

		var first request
		if json.NewDecoder(bytes.NewReader(input)).Decode(&first) != nil {
			if len(answer) > 0 {
				t.Errorf("a malformed request is answered with %s", answer)
			}
			return
		}
		var reply result
		if err := json.Unmarshal(answer, &reply); err != nil || (reply.Failure == "") != (first.Verb == verbWatch || first.Verb == verbPing) {
			t.Errorf("%+v is answered with %s", first, answer)
		}
	})
}
