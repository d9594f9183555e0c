package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	client "k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	clientexec "k8s.io/client-go/util/exec"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

// interactive serves sessions in process. Its sleep prints a dot first, and
// counts its ends.
type interactive struct {
	*hollow.Backend
	woken *atomic.Int32
}

func newInteractive() interactive { return interactive{newHollow(), new(atomic.Int32)} }

func (b interactive) Exec(ctx context.Context, key backend.ContainerKey, argv []string, streams backend.Streams) (int32, error) {
	if argv[0] == "sleep" {
		fmt.Fprint(streams.Stdout, ".")
		defer b.woken.Add(1)
	}
	return b.Backend.Exec(ctx, key, argv, streams)
}

func (interactive) Attach(_ context.Context, key backend.ContainerKey, streams backend.Streams) error {
	var size backend.TerminalSize
	if streams.Resize != nil {
		size = <-streams.Resize
	}
	_, err := fmt.Fprint(streams.Stdout, key.Name, size, streams.TTY, streams.Stdin == nil, streams.Stderr == nil)
	return err
}

func (interactive) PortForward(_ context.Context, key backend.SandboxKey, port int32, conn io.ReadWriteCloser) error {
	_, err := fmt.Fprint(conn, key.Pod.Name, ":", port)
	return errors.Join(err, conn.Close())
}

// proxied serves the same sessions on a server of its own, as a CRI runtime does.
type proxied struct {
	interactive
	t *testing.T
}

func (b proxied) serve(handler http.HandlerFunc) (*url.URL, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != "/one-use-token" || r.Header.Get("Authorization") != "" {
			b.t.Errorf("the runtime was sent %s with %v", r.RequestURI, r.Header)
		}
		upgraded(w, r, handler)
	}))
	b.t.Cleanup(server.Close)
	return url.Parse(server.URL + "/one-use-token")
}

func (b proxied) ExecURL(_ context.Context, key backend.ContainerKey, argv []string, opts backend.StreamOptions) (*url.URL, error) {
	s := session{b.interactive, key, new(remotecommand.Options(opts)), opts.TTY}
	return b.serve(func(w http.ResponseWriter, r *http.Request) {
		remotecommand.ServeExec(w, r, s, "", "", "", argv, s.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

func (b proxied) AttachURL(_ context.Context, key backend.ContainerKey, opts backend.StreamOptions) (*url.URL, error) {
	s := session{b.interactive, key, new(remotecommand.Options(opts)), opts.TTY}
	return b.serve(func(w http.ResponseWriter, r *http.Request) {
		remotecommand.ServeAttach(w, r, s, "", "", "", s.opts, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

func (b proxied) PortForwardURL(_ context.Context, key backend.SandboxKey, ports []int32) (*url.URL, error) {
	return b.serve(func(w http.ResponseWriter, r *http.Request) {
		portforward.ServePortForward(w, r, forwarder{r.Context(), b.interactive, key}, "", "", &portforward.V4Options{Ports: ports}, idleTimeout, creationTimeout, portforward.SupportedProtocols)
	})
}

func bothWays(t *testing.T, test func(*testing.T, *node, interactive)) {
	t.Run("in process", func(t *testing.T) {
		b := newInteractive()
		test(t, serve(t, b), b)
	})
	t.Run("by proxy", func(t *testing.T) {
		b := newInteractive()
		test(t, serve(t, proxied{b, t}), b)
	})
}

func clientConfig() *rest.Config {
	return &rest.Config{BearerToken: "secret", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

func (n *node) stream(ctx context.Context, path string, streams client.StreamOptions) error {
	target, err := url.Parse(n.url(path))
	if err != nil {
		return err
	}
	executor, err := client.NewSPDYExecutor(clientConfig(), "POST", target)
	if err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, streams)
}

func TestExec(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, _ interactive) {
		var out strings.Builder
		input := strings.Repeat("\x00\xff data", 100000)
		err := n.stream(t.Context(), "/exec/ns/web/uid/app?command=cat&input=1&output=1", client.StreamOptions{Stdin: strings.NewReader(input), Stdout: &out})
		if err != nil || out.String() != input {
			t.Errorf("cat gave %d of %d bytes, %v", out.Len(), len(input), err)
		}

		err = n.stream(t.Context(), "/exec/ns/web/app?command=false&output=1", client.StreamOptions{Stdout: io.Discard})
		if exit, ok := errors.AsType[clientexec.CodeExitError](err); !ok || exit.Code != 1 {
			t.Errorf("false gave %v", err)
		}

		out.Reset()
		websocket, err := client.NewWebSocketExecutorForProtocols(clientConfig(), "GET", n.url("/exec/ns/web/app?command=echo&command=a+b&output=1"), "v4.channel.k8s.io")
		must(t, err)
		if err := websocket.StreamWithContext(t.Context(), client.StreamOptions{Stdout: &out}); err != nil || out.String() != "a b\n" {
			t.Errorf("echo over WebSocket gave %q, %v", &out, err)
		}
	})
}

func TestASessionEndsWithItsClientOrItsServer(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, b interactive) {
		leaving, leave := context.WithCancel(t.Context())
		defer leave()
		for i, c := range []struct {
			ctx context.Context
			end func()
		}{{leaving, leave}, {t.Context(), n.stop}} {
			done := make(chan struct{})
			screen, stdout := io.Pipe()
			go func() {
				defer close(done)
				stdout.CloseWithError(n.stream(c.ctx, "/exec/ns/web/app?command=sleep&command=3600&output=1", client.StreamOptions{Stdout: stdout}))
			}()
			_, err := screen.Read(make([]byte, 1))
			must(t, err)
			c.end()
			eventually(t, "the command ends", func() bool { return int(b.woken.Load()) == i+1 })
			<-done
		}
	})
}

// oneSize gives a terminal's size once.
type oneSize struct{ size *client.TerminalSize }

func (q *oneSize) Next() (size *client.TerminalSize) {
	size, q.size = q.size, nil
	return size
}

func TestAttach(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, _ interactive) {
		var out strings.Builder
		err := n.stream(t.Context(), "/attach/ns/web/app?output=1&tty=1", client.StreamOptions{
			Stdout: &out, Tty: true, TerminalSizeQueue: &oneSize{&client.TerminalSize{Width: 80, Height: 24}},
		})
		if want := "app{80 24} true true true"; err != nil || out.String() != want {
			t.Errorf("got %q, %v; want %q", &out, err, want)
		}
	})
}

func TestAttachWithoutATerminalToAContainerThatHasOne(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, _ interactive) {
		var out strings.Builder
		err := n.stream(t.Context(), "/attach/ns/web/app?output=1&error=1", client.StreamOptions{Stdout: &out, Stderr: io.Discard})
		if want := "app{0 0} true true true"; err != nil || out.String() != want {
			t.Errorf("got %q, %v; want %q", &out, err, want)
		}
	})
}

func dialPortForward(t *testing.T, n *node) httpstream.Connection {
	t.Helper()
	transport, upgrader, err := spdy.RoundTripperFor(clientConfig())
	must(t, err)
	target, err := url.Parse(n.url("/portForward/ns/web"))
	must(t, err)
	conn, _, err := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, "POST", target).Dial(portforward.ProtocolV1Name)
	must(t, err)
	return conn
}

func TestPortForward(t *testing.T) {
	bothWays(t, func(t *testing.T, n *node, _ interactive) {
		conn := dialPortForward(t, n)
		defer conn.Close()
		for _, port := range []string{"8080", "9090"} {
			var data io.ReadWriter
			for _, kind := range []string{v1.StreamTypeError, v1.StreamTypeData} {
				headers := http.Header{}
				headers.Set(v1.StreamType, kind)
				headers.Set(v1.PortHeader, port)
				headers.Set(v1.PortForwardRequestIDHeader, port)
				stream, err := conn.CreateStream(headers)
				must(t, err)
				data = stream
			}
			if got, err := io.ReadAll(data); string(got) != "web:"+port {
				t.Errorf("got %q, %v", got, err)
			}
			// More frames than SPDY queues, for a port that has hung up, must not hold up the next.
			for range 100 {
				_, err := data.Write([]byte("too late"))
				must(t, err)
			}
		}
	})
}

// A gap would make nonsense of every frame after it.
func TestAConnectionThatIsCutOffHasNoGaps(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	const sent = "0123456789abcdefghijklmnopqrstuvwxyz"
	for range 100 {
		chunks := make(chan []byte, len(sent)+1)
		hijacker{ctx: ctx, cancel: cancel}.readAhead(iotest.OneByteReader(strings.NewReader(sent)), chunks, ctx.Done())
		if got, err := io.ReadAll(&tiedConn{chunks: chunks}); err != nil || !strings.HasPrefix(sent, string(got)) {
			t.Fatalf("read %q, %v", got, err)
		}
	}
}

func TestSessionErrors(t *testing.T) {
	n := serve(t, newHollow())
	for path, want := range map[string]string{
		"/exec/ns/web/app?output=1":                      "no command",
		"/exec/ns/web/app?command=true":                  "at least 1 of stdin",
		"/exec/ns/web/old-uid/app?command=true&output=1": "does not exist",
		"/exec/ns/web/setup?command=true&output=1":       "is not running",
		"/exec/ns/web/stuck?command=true&output=1":       "waiting to start",
		"/exec/ns/web/app?command=missing&output=1":      `no command "missing"`,
		"/attach/ns/web/app?output=1":                    "attach: not supported",
	} {
		if err := n.stream(t.Context(), path, client.StreamOptions{Stdout: io.Discard}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	n.expect("POST", "/run/ns/web/app?cmd=echo+hello", 200, "hello\n")
	n.expect("POST", "/run/ns/web/app?cmd=false", 500, "exited with 1")
}
