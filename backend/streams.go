package backend

import (
	"context"
	"io"
	"net/url"
	"time"
)

// Logger is optional. It reads containers' output.
type Logger interface {
	// Logs writes a container's output, also that of one which has exited. It
	// fails with [ErrAbsent] if there is none. A stream with a nil writer is left out.
	Logs(ctx context.Context, key ContainerKey, opts LogOptions, stdout, stderr io.Writer) error
}

// LogOptions selects part of a log. The zero value selects all of it.
type LogOptions struct {
	// Follow keeps reading until the container has exited.
	Follow     bool
	Timestamps bool
	Since      time.Time
	TailLines  *int64
	LimitBytes *int64
	// Rotated also asks a follower without TailLines for the output that was rotated
	// away before it began, as far as that is kept.
	Rotated bool
}

// LossWriter is optional for the writers given to [Logger.Logs]. A backend that knows
// of a gap in the output reports it to one of them, at the place of the gap.
type LossWriter interface {
	io.Writer
	// Lost is given the number of missing lines, or zero if that is not known.
	Lost(lines int64)
}

// Execer is optional. It runs interactive commands.
type Execer interface {
	// Exec runs a command in a running container and returns its exit code.
	Exec(ctx context.Context, key ContainerKey, argv []string, streams Streams) (int32, error)
}

// Attacher is optional. It connects to a container's first process.
type Attacher interface {
	Attach(ctx context.Context, key ContainerKey, streams Streams) error
}

// PortForwarder is optional. It connects to a port inside a sandbox.
type PortForwarder interface {
	PortForward(ctx context.Context, key SandboxKey, port int32, conn io.ReadWriteCloser) error
}

// Streams are the ends of an interactive session. Those not wanted are nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool
	Resize         <-chan TerminalSize
}

// TerminalSize is in characters.
type TerminalSize struct {
	Width, Height uint16
}

// StreamServer is optional. It is for runtimes that speak Kubernetes' streaming
// protocols themselves: the agent passes its client's bytes to the URL, and
// prefers that to Execer, Attacher and PortForwarder.
type StreamServer interface {
	ExecURL(ctx context.Context, key ContainerKey, argv []string, opts StreamOptions) (*url.URL, error)
	AttachURL(ctx context.Context, key ContainerKey, opts StreamOptions) (*url.URL, error)
	PortForwardURL(ctx context.Context, key SandboxKey, ports []int32) (*url.URL, error)
}

// StreamOptions says which streams a session has.
type StreamOptions struct {
	Stdin, Stdout, Stderr, TTY bool
}
