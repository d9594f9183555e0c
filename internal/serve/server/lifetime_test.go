package server

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	client "k8s.io/client-go/tools/remotecommand"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// endless writes some dots to a session, and never ends it.
type endless struct {
	*hollow.Backend
	dots int
}

func (b endless) Attach(ctx context.Context, _ backend.ContainerKey, streams backend.Streams) error {
	for range b.dots / 1024 {
		if _, err := io.WriteString(streams.Stdout, strings.Repeat(".", 1024)); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return ctx.Err()
}

func (b endless) Exec(ctx context.Context, key backend.ContainerKey, _ []string, streams backend.Streams) (int32, error) {
	return 0, b.Attach(ctx, key, streams)
}

// A pong may be on its way out just as a session ends.
func TestClosingDuringAWriteLosesNothingThatWasSent(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer peer.Close()
	conn, err := listener.Accept()
	must(t, err)
	defer conn.Close()

	tied := &tiedConn{Conn: conn, output: &output{}, closed: make(chan struct{})}
	sent := make(chan int)
	go func() {
		n, _ := tied.Write(make([]byte, 64<<20)) // No socket holds that much, so only Close ends it.
		sent <- n
	}()
	_, err = peer.Read(make([]byte, 1))
	must(t, err)
	_, err = io.WriteString(peer, "ping")
	must(t, errors.Join(err, tied.Close()))
	want := <-sent
	if rest, err := io.Copy(io.Discard, peer); int(rest)+1 != want || err != nil {
		t.Errorf("got %d of %d bytes, %v", rest+1, want, err)
	}
}

func TestASessionEndsWithItsContainerAndLosesNoOutput(t *testing.T) {
	// That is more than the sockets hold, so the client is behind when the container ends.
	const dots = 24 << 20
	for _, path := range []string{"/attach/ns/web/app?output=1", "/exec/ns/web/app?command=true&output=1"} {
		b := endless{newHollow(), dots}
		n := serve(t, b, func(c *Config) { c.drainTick = 20 * time.Millisecond })
		screen, stdout := io.Pipe()
		go func() { stdout.CloseWithError(n.stream(t.Context(), path, client.StreamOptions{Stdout: stdout})) }()
		_, err := screen.Read(make([]byte, 1))
		must(t, err)
		_, err = b.StopContainer(t.Context(), webKey(), time.Now())
		must(t, err)
		time.Sleep(2 * drainTicks * n.config.drainTick)
		// An exec that is cut off may or may not learn that it was killed.
		if rest, err := io.Copy(io.Discard, screen); rest != dots-1 || err != nil && !strings.Contains(err.Error(), "exit code 137") {
			t.Errorf("%s: got %d of %d bytes, %v", path, rest+1, dots, err)
		}
	}
}

func TestAPortForwardEndsWithItsSandbox(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, b interactive) {
		conn := dialPortForward(t, n)
		defer conn.Close()

		_, err := b.StopContainer(t.Context(), webKey(), time.Now())
		must(t, err)
		select {
		case <-conn.CloseChan():
			t.Fatal("it ended with a container")
		case <-time.After(5 * drainTicks * n.config.drainTick):
		}
		must(t, b.StopSandbox(t.Context(), backend.SandboxKey{Pod: webKey().Pod}))
		select {
		case <-conn.CloseChan():
		case <-time.After(time.Minute):
			t.Fatal("it outlasts its sandbox")
		}
	})
}
