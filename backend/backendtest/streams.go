package backendtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelet/keelet/backend"
)

func streamCases() []testCase {
	return []testCase{
		{"Logger", logger},
		{"LoggerFollows", loggerFollows},
		{"LossWriter", lossWriter},
		{"Execer", execer},
		{"Attacher", attacher},
		{"PortForwarder", portForwarder},
		{"PodDialer", podDialer},
		{"StreamServer", streamServer},
	}
}

func logger(h *harness) {
	logger := need[backend.Logger](h)
	both := h.newPod(Program{Exits: true, Stdout: "out\n", Stderr: "err\n"})
	p := h.newPod(Program{Exits: true, Stdout: "one\ntwo\nthree\n"})
	for _, each := range []*pod{both, p} {
		each.launch()
		each.awaitExit()
		each.stopSandbox()
		h.succeeds("ReleasePod", h.b.ReleasePod(h.ctx, each.ref))
	}
	stdout, stderr := both.logs(backend.LogOptions{})
	h.require(stdout == "out\n" && stderr == "err\n", "Logs gave %q and %q, want each stream's line", stdout, stderr)
	var onlyErr strings.Builder
	h.succeeds("Logs without stdout", logger.Logs(h.ctx, both.key(0), backend.LogOptions{}, nil, &onlyErr))
	h.require(onlyErr.String() == "err\n", "Logs without stdout gave %q, want stderr's line", &onlyErr)

	for option, c := range map[string]struct {
		opts backend.LogOptions
		want string
	}{
		"TailLines 2":    {backend.LogOptions{TailLines: new(int64(2))}, "two\nthree\n"},
		"TailLines 0":    {backend.LogOptions{TailLines: new(int64(0))}, ""},
		"LimitBytes":     {backend.LogOptions{LimitBytes: new(int64(5))}, "one\nt"},
		"a past Since":   {backend.LogOptions{Since: time.Now().Add(-time.Hour)}, "one\ntwo\nthree\n"},
		"a future Since": {backend.LogOptions{Since: time.Now().Add(time.Hour)}, ""},
		"Follow":         {backend.LogOptions{Follow: true}, "one\ntwo\nthree\n"},
	} {
		got, _ := p.logs(c.opts)
		h.require(got == c.want, "Logs with %s gave %q, want %q", option, got, c.want)
	}
	stdout, _ = both.logs(backend.LogOptions{Timestamps: true})
	stamp, text, _ := strings.Cut(stdout, " ")
	_, err := time.Parse(time.RFC3339Nano, stamp)
	h.require(err == nil && text == "out\n", "Logs with Timestamps gave %q", stdout)

	h.succeeds("RemoveContainer", h.b.RemoveContainer(h.ctx, p.key(0)))
	h.failsWith(backend.ErrAbsent, "Logs of a removed container", logger.Logs(h.ctx, p.key(0), backend.LogOptions{}, io.Discard, io.Discard))
}

func loggerFollows(h *harness) {
	logger := need[backend.Logger](h)
	p, _ := h.running(Program{})
	follow := func(ctx context.Context, stdout io.Writer) error {
		return logger.Logs(ctx, p.key(0), backend.LogOptions{Follow: true}, stdout, io.Discard)
	}
	var stdout strings.Builder
	untilTheExit := h.async(func() error { return follow(h.ctx, &stdout) })

	brief, cancel := context.WithTimeout(h.ctx, 100*time.Millisecond)
	defer cancel()
	err := follow(brief, io.Discard)
	h.require(brief.Err() != nil, "following a running container ended by itself: %v", err)

	p.stop(time.Hour)
	h.succeeds("following until the exit", untilTheExit())
	h.require(stdout.String() == startedLine, "following gave %q, want %q", &stdout, startedLine)
}

// markedLog is a [backend.LossWriter] that shows each gap in the text.
type markedLog struct{ strings.Builder }

func (l *markedLog) Lost(lines int64) { fmt.Fprintf(l, "[%d lost]", lines) }

// lossWriter cannot make a log lose lines. It checks that those which a reader
// leaves out do not count as lost.
func lossWriter(h *harness) {
	logger := need[backend.Logger](h)
	p := h.newPod(Program{Exits: true, Stdout: "one\ntwo\n"})
	p.launch()
	p.awaitExit()
	p.awaitOutput("two\n")
	for want, opts := range map[string]backend.LogOptions{
		"one\ntwo\n": {Follow: true, Rotated: true},
		"two\n":      {TailLines: new(int64(1))},
	} {
		var log markedLog
		h.succeeds("Logs", logger.Logs(h.ctx, p.key(0), opts, &log, nil))
		h.require(log.String() == want, "Logs gave a LossWriter %q, want %q", &log, want)
	}
}

func execer(h *harness) {
	execer := need[backend.Execer](h)
	p, _ := h.running(Program{})
	input := strings.Repeat("binary \x00\xff\r\n", 20000)
	var stdout strings.Builder
	code, err := execer.Exec(h.ctx, p.key(0), []string{"cat"}, backend.Streams{Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: io.Discard})
	h.succeeds("Exec", err)
	h.require(code == 0 && stdout.String() == input, "cat of %d bytes gave code %d and %d bytes", len(input), code, stdout.Len())
	code, err = execer.Exec(h.ctx, p.key(0), []string{"false"}, backend.Streams{Stdout: io.Discard})
	h.require(err == nil && code == 1, "false gave code %d and %v", code, err)

	brief, cancel := context.WithTimeout(h.ctx, 100*time.Millisecond)
	defer cancel()
	_, err = execer.Exec(brief, p.key(0), []string{"sleep", "600"}, backend.Streams{Stdout: io.Discard})
	h.require(err != nil && h.ctx.Err() == nil, "Exec did not end with its context")
	_, err = execer.Exec(h.ctx, p.key(1), []string{"false"}, backend.Streams{Stdout: io.Discard})
	h.failsWith(backend.ErrAbsent, "Exec in an absent container", err)
}

func streamServer(h *harness) {
	server := need[backend.StreamServer](h)
	p, _ := h.running(Program{})
	opts := backend.StreamOptions{Stdout: true}
	exec, execErr := server.ExecURL(h.ctx, p.key(0), []string{"false"}, opts)
	attach, attachErr := server.AttachURL(h.ctx, p.key(0), opts)
	forward, forwardErr := server.PortForwardURL(h.ctx, p.sandboxSpec().Key, []int32{80})
	h.succeeds("asking for a stream", errors.Join(execErr, attachErr, forwardErr))
	h.require(exec.IsAbs() && attach.IsAbs() && forward.IsAbs(), "want absolute URLs, got %v, %v and %v", exec, attach, forward)
	_, err := server.ExecURL(h.ctx, p.key(1), []string{"false"}, opts)
	h.failsWith(backend.ErrAbsent, "ExecURL of an absent container", err)
	_, err = server.AttachURL(h.ctx, p.key(1), opts)
	h.failsWith(backend.ErrAbsent, "AttachURL of an absent container", err)
	_, err = server.PortForwardURL(h.ctx, backend.SandboxKey{Pod: p.ref, Attempt: 1}, []int32{80})
	h.failsWith(backend.ErrAbsent, "PortForwardURL of an absent sandbox", err)
}

// session is a call that lasts, in the background.
type session struct {
	cancel context.CancelFunc
	ended  atomic.Bool
	// err is set before ended.
	err error
}

func (h *harness) session(call func(context.Context) error) *session {
	ctx, cancel := context.WithCancel(h.ctx)
	s := &session{cancel: cancel}
	h.background.Go(func() {
		s.err = call(ctx)
		s.ended.Store(true)
	})
	return s
}

// transcript is a writer that may be read meanwhile.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// pipe returns a backend's end of a connection. The other end sends the input,
// keeps what it receives, and stays open until the case is over.
func (h *harness) pipe(input string) (net.Conn, *transcript) {
	ours, theirs := net.Pipe()
	context.AfterFunc(h.ctx, func() { _ = ours.Close() })
	var received transcript
	h.background.Go(func() { _, _ = io.WriteString(ours, input) })
	h.background.Go(func() { _, _ = io.Copy(&received, ours) })
	return theirs, &received
}

func attacher(h *harness) {
	attacher := need[backend.Attacher](h)
	attach := func(p *pod) *session {
		const line = "typed\n"
		conn, received := h.pipe(line)
		s := h.session(func(ctx context.Context) error {
			return attacher.Attach(ctx, p.key(0), backend.Streams{Stdin: conn, Stdout: conn})
		})
		h.eventually("Attach shows the answer to its input", func() bool { return s.ended.Load() || strings.Contains(received.String(), line) })
		if s.ended.Load() {
			h.require(false, "Attach to a running container ended by itself: %v", s.err)
		}
		return s
	}

	p, _ := h.running(Program{Echoes: true})
	left := attach(p)
	left.cancel()
	h.eventually("Attach returns, as its context has ended", left.ended.Load)
	h.require(p.inspectOne().State == backend.Running, "the end of an Attach ended the container")

	p, _ = h.running(Program{Echoes: true})
	stayed := attach(p)
	p.stop(time.Hour)
	h.eventually("Attach returns, as the container has exited", stayed.ended.Load)
	h.succeeds("an Attach that lasted until the exit", stayed.err)
	h.failsWith(backend.ErrAbsent, "Attach to an absent container", attacher.Attach(h.ctx, p.key(1), backend.Streams{Stdout: io.Discard}))
}

// These are below the range that kernels hand out, for pods on the host's network.
const echoPort, closedPort = 19731, 19732

func podDialer(h *harness) {
	dialer := need[backend.PodDialer](h)
	p, _ := h.running(Program{EchoPort: echoPort})
	pod, err := h.b.Inspect(h.ctx, p.ref)
	h.succeeds("Inspect", err)
	h.require(len(pod.Sandboxes) == 1 && len(pod.Sandboxes[0].IPs) > 0, "the pod has no address: %+v", pod.Sandboxes)
	dial := func(port int) (net.Conn, error) {
		return dialer.DialPod(h.ctx, "tcp", net.JoinHostPort(pod.Sandboxes[0].IPs[0], fmt.Sprint(port)))
	}

	var conn net.Conn
	// The program may not be listening yet.
	h.eventually("DialPod reaches the port", func() bool {
		conn, err = dial(echoPort)
		return err == nil
	})
	context.AfterFunc(h.ctx, func() { _ = conn.Close() })
	const line = "probe\n"
	h.background.Go(func() { _, _ = io.WriteString(conn, line) })
	answer, err := io.ReadAll(io.LimitReader(conn, int64(len(line))))
	h.require(string(answer) == line, "the pod answered %q, %v", answer, err)
	if refused, err := dial(closedPort); err == nil {
		_ = refused.Close()
		h.require(false, "DialPod to a closed port gave no error")
	}
}

func portForwarder(h *harness) {
	forwarder := need[backend.PortForwarder](h)
	p, _ := h.running(Program{EchoPort: echoPort})
	input := strings.Repeat("binary \x00\xff\r\n", 20000)
	forward := func(key backend.SandboxKey, port int32) (*session, *transcript) {
		conn, received := h.pipe(input)
		s := h.session(func(ctx context.Context) error { return forwarder.PortForward(ctx, key, port, conn) })
		h.eventually("PortForward answers or ends", func() bool { return s.ended.Load() || len(received.String()) >= len(input) })
		return s, received
	}

	key := p.sandboxSpec().Key
	// The program may not be listening yet.
	h.eventually("PortForward reaches the port", func() bool {
		s, received := forward(key, echoPort)
		if s.ended.Load() {
			return false
		}
		h.require(received.String() == input, "PortForward changed the bytes that it carried")
		s.cancel()
		h.eventually("PortForward returns, as its context has ended", s.ended.Load)
		return true
	})

	refused, _ := forward(key, closedPort)
	h.require(refused.ended.Load() && refused.err != nil, "PortForward to a closed port gave no error")
	key.Attempt++
	absent, _ := forward(key, echoPort)
	h.require(absent.ended.Load(), "PortForward reached an absent sandbox")
	h.failsWith(backend.ErrAbsent, "PortForward to an absent sandbox", absent.err)
}
