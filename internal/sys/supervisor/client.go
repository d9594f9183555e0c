package supervisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/stdio"
)

// ErrGone says that a directory has no supervisor, or that it ended before it answered.
var ErrGone = errors.New("the supervisor has gone")

// Client is a lasting connection to a supervisor. It works even if the directory is removed,
// or the agent runs out of descriptors.
type Client struct {
	conn    net.Conn
	reports *json.Decoder
}

// Connect connects to a directory's supervisor. It fails with [ErrGone] if there is none.
func Connect(dir Dir) (*Client, error) {
	conn, err := ask(dir, request{Verb: verbWatch})
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, reports: json.NewDecoder(conn)}, nil
}

// Next waits for the next status: one when the container runs, and one at its exit. An error
// means that the supervisor has gone, or that the Client was closed.
func (c *Client) Next() (Status, error) {
	var status Status
	err := c.reports.Decode(&status)
	return status, err
}

// Start asks for the container to run, unless it runs already.
func (c *Client) Start() { c.send(request{Verb: verbStart}) }

// Stop asks for the stop signal to be sent, and for a kill once the given time has passed.
// Before a start it ends the supervisor.
func (c *Client) Stop(within time.Duration) { c.send(request{Verb: verbStop, Within: within}) }

// send ignores a failure, since Next then reports that the supervisor has gone.
func (c *Client) send(req request) { _ = json.NewEncoder(c.conn).Encode(req) }

// Close leaves the supervisor running.
func (c *Client) Close() error { return c.conn.Close() }

// Exec runs a command as a child of a directory's supervisor, and returns its exit code. If
// the context ends first, or the agent dies, the command's process group is killed. Exec fails
// with [ErrGone] if the container ends first.
func Exec(ctx context.Context, dir Dir, argv []string, streams backend.Streams) (int32, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	open := stdio.Pipes
	if streams.TTY {
		open = func(streams backend.Streams) (*stdio.Ends, error) { return stdio.NewTerminal(ctx, streams) }
	}
	ends, err := open(streams)
	if err != nil {
		return 0, backend.Errorf(backend.ErrRetry, "%w", err)
	}
	defer ends.Finish(0)
	// These stay open until the end, because macOS may discard descriptors in flight once
	// their sender has closed them.
	defer stdio.Close(ends.Theirs...)
	conn, err := ask(dir, request{Verb: verbExec, Argv: argv, ExactArgv: argv, TTY: streams.TTY}, ends.Theirs...)
	if err != nil {
		return 0, backend.Errorf(backend.ErrRetry, "%w", err)
	}
	defer conn.Close()
	result, err := awaitReply[execResult](ctx, conn)
	if err != nil {
		return 0, err
	}
	if result.Failure != "" {
		return 0, backend.Errorf(backend.ErrPermanent, "%s", result.Failure)
	}
	return result.Code, nil
}

// Environment returns [Spec.Given] of a directory's supervisor. It fails with [ErrGone] if
// there is none, and also if it is of a release that does not know the request.
func Environment(ctx context.Context, dir Dir) ([]backend.EnvVar, error) {
	conn, err := ask(dir, request{Verb: verbEnvironment})
	if err != nil {
		return nil, backend.Errorf(backend.ErrRetry, "%w", err)
	}
	defer conn.Close()
	_ = conn.CloseWrite() // A supervisor that does not know the verb then hangs up.
	assignments, err := awaitReply[ByteStrings](ctx, conn)
	if err != nil {
		return nil, err
	}
	var env []backend.EnvVar
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		env = append(env, backend.EnvVar{Name: name, Value: value})
	}
	return env, nil
}

// awaitReply closes the connection if the context ends first.
func awaitReply[T any](ctx context.Context, conn net.Conn) (reply T, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return reply, cmp.Or(ctx.Err(), ErrGone)
	}
	return reply, nil
}
