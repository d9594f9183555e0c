package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// watchPace is the least time between two updates, which bounds what a watch costs the agent.
	watchPace = 50 * time.Millisecond
	// acceptPause follows a failure to accept, such as a lack of descriptors.
	acceptPause = 100 * time.Millisecond
	// resultTimeout is how long a client has to read its result once the agent stops.
	resultTimeout = time.Second

	podGone = "the pod has gone"
)

// Server answers the commands.
type Server struct {
	listener *net.UnixListener
	path     string
	agent    *agent.Agent
	objects  podenv.Objects
	// run is nil on a cluster's node.
	run Run
}

// Listen opens the root directory's socket. Objects, which may be nil, is asked
// for the Secrets whose values must not be shown.
func (r *Root) Listen(a *agent.Agent, objects podenv.Objects) (*Server, error) {
	s := &Server{path: filepath.Join(r.dir, socketName), agent: a, objects: objects}
	// This process has the lock, so an existing socket was left by an agent that died.
	if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err := withSocketPath(r.dir, func(path string) (err error) {
		s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open the local socket: %w", err)
	}
	s.listener.SetUnlinkOnClose(false)
	if err := os.Chmod(s.path, 0o600); err != nil {
		return nil, errors.Join(err, s.listener.Close())
	}
	return s, nil
}

// Run serves until the context ends, and removes the socket.
func (s *Server) Run(ctx context.Context) error {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	context.AfterFunc(ctx, func() { _ = s.listener.Close() })
	for ctx.Err() == nil {
		if conn, err := s.listener.Accept(); err == nil {
			sessions.Go(func() { s.serve(ctx, conn) })
		} else {
			wait.For(ctx, acceptPause)
		}
	}
	_ = os.Remove(s.path) // If this fails, the next agent removes it.
	return nil
}

// session is one request being served.
type session struct {
	*Server
	wire    *wire
	request request
	stdin   io.Reader
	resize  chan backend.TerminalSize
}

func (s *Server) serve(agentCtx context.Context, conn net.Conn) {
	var reading sync.WaitGroup
	defer reading.Wait()
	defer conn.Close()
	ctx, cancel := context.WithCancel(agentCtx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(resultTimeout)) })

	stdin, input := io.Pipe()
	defer stdin.Close()
	session := session{Server: s, wire: &wire{conn: conn}, stdin: stdin, resize: make(chan backend.TerminalSize, 1)}
	kind, payload, err := session.wire.receive()
	if err != nil || kind != frameRequest || json.Unmarshal(payload, &session.request) != nil {
		return
	}
	reading.Go(func() {
		defer cancel() // The client has gone.
		session.readInput(input)
	})
	var outcome result
	if outcome.Code, err = session.answer(ctx); err != nil {
		outcome.Error = err.Error()
		if agentCtx.Err() != nil {
			outcome.Error = "the agent has stopped"
		}
	}
	_ = session.wire.sendJSON(frameResult, outcome) // If this fails, the client has gone.
}

func (s *session) readInput(input *io.PipeWriter) {
	defer input.Close()
	for {
		var size backend.TerminalSize
		kind, payload, err := s.wire.receive()
		switch {
		case err != nil:
			return
		case kind == frameStdin && len(payload) == 0:
			_ = input.Close()
		case kind == frameStdin:
			_, _ = input.Write(payload) // It fails once the command has ended.
		case kind == frameResize && json.Unmarshal(payload, &size) == nil:
			select {
			case <-s.resize: // Only the newest size matters.
			default:
			}
			s.resize <- size
		}
	}
}

func (s *session) answer(ctx context.Context) (code int32, err error) {
	if s.request.Verb == verbPods {
		return 0, s.sendPods(ctx)
	}
	if answer := runVerbs[s.request.Verb]; answer != nil {
		if s.run == nil {
			return 0, errNoRun
		}
		return 0, answer(s, ctx)
	}
	pods := s.agent.Pods()
	i := slices.IndexFunc(pods, func(p agent.Pod) bool { return p.Pod.UID == s.request.Target.Pod })
	if i < 0 {
		return 0, errors.New(podGone)
	}
	switch s.request.Verb { //nolint:exhaustive // The verbs that name no container were answered above.
	case verbLogs:
		return 0, s.logs(ctx, pods[i])
	case verbLastOutput:
		return 0, s.lastOutput(ctx, pods[i])
	case verbExec:
		return s.exec(ctx, pods[i])
	case verbPortForward:
		return 0, s.portForward(ctx, pods[i])
	case verbRestart:
		return 0, s.agent.Restart(s.request.Target.Pod, s.request.Target.Container)
	default:
		return 0, fmt.Errorf("this agent does not know the request %q; it may be of another release", s.request.Verb)
	}
}

func (s *session) sendPods(ctx context.Context) error {
	changes := s.agent.Changes(ctx)
	secrets := newRedactor(s.objects)
	defer secrets.close()
	for {
		var pods []Pod
		for _, p := range s.agent.Pods() {
			if s.request.Name == "" || s.request.Name == p.Pod.Name {
				pods = append(pods, Pod{Pod: p.Pod, Origin: p.Origin, Why: p.Why, Gone: p.Gone})
			}
		}
		secrets.redact(ctx, pods)
		if err := s.wire.sendJSON(framePods, pods); err != nil || !s.request.Watch {
			return err
		}
		wait.For(ctx, watchPace)
		select {
		case <-changes:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil // A watch is complete when the agent stops.
		}
	}
}

func (s *session) logs(ctx context.Context, pod agent.Pod) error {
	logger, ok := backend.As[backend.Logger](pod.Backend)
	if !ok {
		return errors.New("this pod's runtime keeps no logs")
	}
	key, err := pod.Container(s.request.Target.Container, s.request.Previous)
	if err != nil {
		return err
	}
	if s.request.ByAttempt {
		key.Attempt = s.request.Attempt
	}
	// As with kubectl, both streams are one.
	var out io.Writer = stream{s.wire, frameStdout}
	if s.request.Gaps {
		out = logStream{stream{s.wire, frameStdout}}
	}
	return logger.Logs(ctx, key, s.request.Log, out, out)
}

// lastOutput sends the end of a run's log, without Secrets.
func (s *session) lastOutput(ctx context.Context, pod agent.Pod) error {
	const maxLines, maxBytes = 10, 1 << 20
	logger, ok := backend.As[backend.Logger](pod.Backend)
	if !ok {
		return nil
	}
	key := backend.ContainerKey{Pod: backend.RefOf(pod.Pod), Name: s.request.Target.Container, Attempt: s.request.Attempt}
	var output strings.Builder
	if err := logger.Logs(ctx, key, backend.LogOptions{TailLines: new(int64(maxLines)), LimitBytes: new(int64(maxBytes))}, &output, &output); err != nil {
		return err
	}
	return s.wire.send(frameStdout, []byte(s.agent.RedactOutput(ctx, key, output.String())))
}

func (s *session) exec(ctx context.Context, pod agent.Pod) (int32, error) {
	execer, ok := backend.As[backend.Execer](pod.Backend)
	if !ok {
		return 0, errors.New("this pod's runtime cannot run commands")
	}
	key, err := pod.Container(s.request.Target.Container, false)
	if err != nil {
		return 0, err
	}
	streams := backend.Streams{Stdout: stream{s.wire, frameStdout}, TTY: s.request.TTY}
	if s.request.Stdin {
		streams.Stdin = s.stdin
	}
	if s.request.TTY {
		streams.Resize = s.resize
	} else {
		streams.Stderr = stream{s.wire, frameStderr}
	}
	ctx, stop := s.untilHangUp(ctx)
	defer stop()
	argv := s.request.Command
	for i := range min(len(argv), len(s.request.ExactCommand)) {
		argv[i] = string(s.request.ExactCommand[i])
	}
	return execer.Exec(ctx, key, argv, streams)
}

// untilHangUp returns a context that ends when the client leaves. After stop, it writes nothing more.
func (s *session) untilHangUp(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		s.awaitHangUp(ctx)
	})
	return ctx, func() {
		cancel()
		watching.Wait()
	}
}

// awaitHangUp detects that the client has left by writing to it. Reading cannot detect
// that, since a command that takes no input blocks the reader.
func (s *session) awaitHangUp(ctx context.Context) {
	for s.request.Stdin {
		if !wait.For(ctx, time.Second) {
			return
		}
		if s.wire.send(frameStdout, nil) != nil {
			return
		}
	}
	<-ctx.Done()
}
