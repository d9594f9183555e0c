package systemd

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

const logindSender = ":1.1"

// fakeBus speaks D-Bus on a socket, as the bus, logind and systemd at once.
type fakeBus struct {
	t *testing.T
	// dir holds the socket and logind's drop-in files.
	dir     string
	serving sync.WaitGroup

	mu sync.Mutex
	// client is set once it has subscribed.
	client       *net.UnixConn
	shuttingDown bool
	maxDelay     time.Duration
	locks        int
	// onInhibit is called before a lock is sent.
	onInhibit func()
}

// socketDir is short enough for a socket's address.
func socketDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "bus") //nolint:usetesting // A test's own directory can be too long.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func newFakeBus(t *testing.T) *fakeBus {
	return &fakeBus{t: t, dir: socketDir(t), maxDelay: 5 * time.Second, onInhibit: func() {}}
}

func (b *fakeBus) listen() {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(b.dir, "socket")})
	must(b.t, err)
	// The client ends with the test's context, which is before its clean-up.
	b.t.Cleanup(func() { _ = listener.Close(); b.serving.Wait() })
	b.serving.Go(func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			b.serving.Go(func() { b.serve(conn) })
		}
	})
}

func (b *fakeBus) serve(conn *net.UnixConn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0123456789abcdef0123456789abcdef\r\n", "AGREE_UNIX_FD\r\n", ""} {
		_, _ = in.ReadString('\n')
		_, _ = io.WriteString(conn, answer)
	}
	for call, err := dbus.DecodeMessage(in); err == nil; call, err = dbus.DecodeMessage(in) {
		b.with(func() {
			send(conn, dbus.TypeMethodReply, map[dbus.HeaderField]any{dbus.FieldReplySerial: call.Serial()}, b.answer(conn, call)...)
		})
	}
}

func (b *fakeBus) answer(conn *net.UnixConn, call *dbus.Message) []any {
	switch member := call.Headers[dbus.FieldMember].Value(); {
	case member == "Hello":
		return []any{":1.2"}
	case member == "AddMatch":
		b.client = conn
	case member == "GetNameOwner" && call.Body[0] == logindName:
		return []any{logindSender}
	case member == "Get" && call.Body[1] == "PreparingForShutdown":
		return []any{dbus.MakeVariant(b.shuttingDown)}
	case member == "Get" && call.Body[1] == "InhibitDelayMaxUSec":
		return []any{dbus.MakeVariant(uint64(b.maxDelay.Microseconds()))}
	case member == "KillUnit" && call.Body[0] == "systemd-logind.service" && call.Body[2] == int32(syscall.SIGHUP):
		text, _ := os.ReadFile(filepath.Join(b.dir, dropInName))
		_, seconds, _ := strings.Cut(string(text), "[Login]\nInhibitDelayMaxSec=")
		b.maxDelay, _ = time.ParseDuration(strings.TrimSpace(seconds) + "s")
	case member == "Inhibit" && call.Body[0] == "shutdown" && call.Body[3] == "delay" && !b.shuttingDown:
		r, w, _ := os.Pipe()
		b.locks++
		b.serving.Go(func() {
			defer r.Close()
			_, _ = io.ReadAll(r)
			b.with(func() { b.locks-- })
		})
		b.onInhibit()
		return []any{w}
	default:
		b.t.Errorf("unexpected call: %v", call)
	}
	return nil
}

// send passes a file in the body as a descriptor, and closes it.
func send(conn *net.UnixConn, kind dbus.Type, headers map[dbus.HeaderField]any, body ...any) {
	message := dbus.Message{Type: kind, Headers: map[dbus.HeaderField]dbus.Variant{}, Body: body}
	var rights []byte
	if len(body) > 0 {
		if file, ok := body[0].(*os.File); ok {
			defer file.Close()
			body[0], headers[dbus.FieldUnixFDs], rights = dbus.UnixFDIndex(0), uint32(1), syscall.UnixRights(int(file.Fd()))
		}
		headers[dbus.FieldSignature] = dbus.SignatureOf(body...)
	}
	for field, value := range headers {
		message.Headers[field] = dbus.MakeVariant(value)
	}
	var wire bytes.Buffer
	if message.EncodeTo(&wire, binary.LittleEndian) == nil {
		_, _, _ = conn.WriteMsgUnix(wire.Bytes(), rights, nil)
	}
}

func (b *fakeBus) with(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *fakeBus) announce(sender string, shuttingDown bool) {
	b.with(func() {
		if sender == logindSender {
			b.shuttingDown = shuttingDown
		}
		send(b.client, dbus.TypeSignal, map[dbus.HeaderField]any{
			dbus.FieldSender: sender, dbus.FieldPath: dbus.ObjectPath(logindPath), dbus.FieldInterface: logindManager, dbus.FieldMember: prepareSignal,
		}, shuttingDown)
	})
}

func (b *fakeBus) await(what string, holds func() bool) {
	b.t.Helper()
	for deadline, done := time.Now().Add(time.Minute), false; !done; time.Sleep(time.Millisecond) {
		b.with(func() { done = holds() })
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (b *fakeBus) awaitLocks(n int) {
	b.t.Helper()
	b.await("the locks are taken or released", func() bool { return b.locks == n })
}
