package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func connectedPair(t *testing.T) (ends [2]*net.UnixConn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		ends[i] = conn.(*net.UnixConn)
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
	}
	return ends
}

// FuzzRequests holds that a supervisor acts on each request before the first malformed one and on none
// after it, that every byte of a variable or an argument arrives, and that a connection leaves nothing
// behind. The container has not started and no descriptors are sent, so nothing runs.
func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"Verb":"watch"}{"Verb":"start"} {"Verb":"stop","Within":5}`), "A=\xff\x00B=")
	f.Add([]byte(`{"Verb":"exec","Argv":["a"],"ExactArgv":["/w=="],"TTY":true}{"Verb":"environment"}{"Verb":"new"}{"Verb":1}{"Verb":"start"}`), "")
	f.Fuzz(func(t *testing.T, input []byte, words string) {
		argv := strings.Split(words, "\x00")
		var arrived request
		if text, err := json.Marshal(request{Verb: verbExec, Argv: argv, ExactArgv: argv}); err != nil || json.Unmarshal(text, &arrived) != nil || !slices.Equal(arrived.command(), argv) {
			t.Fatalf("the command %q arrives as %q", argv, arrived.command())
		}

		s := &supervisor{spec: Spec{Given: argv}, work: make(chan func()), watchers: map[net.Conn]bool{}}
		ends, served := connectedPair(t), make(chan struct{})
		go func() {
			s.serve(ends[0])
			close(s.work)
		}()
		go func() {
			defer close(served)
			for do := range s.work {
				do()
			}
		}()
		go func() {
			_, _ = ends[1].Write(append([]byte{0}, input...)) // The supervisor may hang up first.
			_ = ends[1].CloseWrite()
		}()

		var sent []verb
		replies := json.NewDecoder(ends[1])
		for requests := json.NewDecoder(bytes.NewReader(input)); ; {
			var req request
			if requests.Decode(&req) != nil {
				break
			}
			sent = append(sent, req.Verb)
			var env ByteStrings
			var result execResult
			if req.Verb == verbEnvironment && (replies.Decode(&env) != nil || !slices.Equal(env, argv)) {
				t.Errorf("the variables %q arrive as %q", argv, env)
			}
			if req.Verb == verbExec && (replies.Decode(&result) != nil || result.Failure == "") {
				t.Errorf("a command without streams gives %+v", result)
			}
		}
		var more json.RawMessage
		if err := replies.Decode(&more); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("in place of the end there is %s, %v", more, err)
		}
		<-served
		if len(s.watchers) > 0 || s.startRequested != slices.Contains(sent, verbStart) || s.cancelled != slices.Contains(sent, verbStop) {
			t.Errorf("after %q the supervisor is %+v", sent, s)
		}
	})
}
