package server

import (
	"context"
	"fmt"
	"io"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/tunnel"
)

// The bounds of a session that the agent serves itself, as runtimes have them. A client
// that takes no output for idleTimeout is cut off from any stream.
const (
	idleTimeout     = 4 * time.Hour
	creationTimeout = 30 * time.Second
)

const killedCode = 137

// session adapts one container to the streaming protocols of exec and attach.
// Each method needs the backend to have the interface for it.
type session struct {
	backend backend.Backend
	key     backend.ContainerKey
	// opts is what the client asked for, and terminal whether the process has one.
	opts     *remotecommand.Options
	terminal bool
}

func (s session) ExecInContainer(ctx context.Context, _, _, _ string, argv []string,
	stdin io.Reader, stdout, stderr io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	execer, _ := backend.As[backend.Execer](s.backend)
	code, err := execer.Exec(ctx, s.key, argv, s.streams(ctx, stdin, stdout, stderr, resize))
	if err != nil && ctx.Err() != nil {
		// The session was cut off, which the library would log as a fault.
		code, err = killedCode, nil
	}
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: int(code)}
	}
	return err
}

func (s session) AttachContainer(ctx context.Context, _, _, _ string,
	stdin io.Reader, stdout, stderr io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize,
) error {
	attacher, _ := backend.As[backend.Attacher](s.backend)
	err := attacher.Attach(ctx, s.key, s.streams(ctx, stdin, stdout, stderr, resize))
	select {
	case <-ctx.Done():
		return nil // The session was cut off, which the library would log as a fault.
	default:
		return err
	}
}

func (s session) streams(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer, resize <-chan remotecommand.TerminalSize) backend.Streams {
	// Over WebSocket, a stream that was not asked for is not nil.
	streams := backend.Streams{TTY: s.terminal}
	if s.opts.Stdin {
		streams.Stdin = stdin
	}
	if s.opts.Stdout {
		streams.Stdout = stdout
	}
	if s.opts.Stderr && !s.terminal {
		streams.Stderr = stderr
	}
	if s.opts.TTY && resize != nil {
		sizes := make(chan backend.TerminalSize)
		if s.terminal {
			streams.Resize = sizes
		}
		go func() {
			defer close(sizes)
			for size := range resize {
				if !s.terminal {
					continue // Sizes that nobody reads would block the other streams.
				}
				select {
				case sizes <- backend.TerminalSize(size):
				case <-ctx.Done():
				}
			}
		}()
	}
	return streams
}

// forwarder adapts one sandbox to the protocols of port-forward.
type forwarder struct {
	// ctx is the request's. The protocols' own may never end.
	ctx     context.Context
	backend backend.PortForwarder
	key     backend.SandboxKey
}

func (f forwarder) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	return tunnel.Serve(stream, func(conn io.ReadWriteCloser) error { return f.backend.PortForward(f.ctx, f.key, port, conn) })
}
