//go:build linux

package tasks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/jsonfile"
	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// outputPatience is how long the output of a command that has exited may stay open. A process
// that it left in the background can hold that for ever.
const outputPatience = 200 * time.Millisecond

// firstSizeTime is how long a command waits for the size of its terminal, which clients send just after their request.
const firstSizeTime = 250 * time.Millisecond

// ErrNotRunning says that a container has not started, or has exited.
var ErrNotRunning = errors.New("the container is not running")

// ErrInterrupted says that the container or its supervisor ended before a request was answered.
var ErrInterrupted = errors.New("the container or its supervisor has ended")

// ErrCannotRun is the cause of the runtime's refusal to run a command.
var ErrCannotRun = errors.New("cannot run the command")

// replies reads the answers to one request.
type replies struct {
	conn    *net.UnixConn
	decoder *json.Decoder
}

// call sends a request. The caller must end the context, which closes the connection.
func (t Task) call(ctx context.Context, req request, files ...*os.File) (replies, error) {
	defer stdio.Close(files...)
	conn, err := t.ask(req, files...)
	if unixsock.IsGone(err) {
		return replies{}, ErrInterrupted
	} else if err != nil {
		return replies{}, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return replies{conn, json.NewDecoder(conn)}, nil
}

func (r replies) next(ctx context.Context) (reply result, err error) {
	if err := r.decoder.Decode(&reply); err != nil {
		return reply, cmp.Or(ctx.Err(), ErrInterrupted)
	}
	return reply, nil
}

func (r replies) outcome(ctx context.Context) error {
	reply, err := r.next(ctx)
	if reply.Failure != "" {
		return errors.New(reply.Failure)
	}
	return err
}

// ReopenLog makes the supervisor go on in a new log file.
func (t Task) ReopenLog(ctx context.Context) error { return t.do(ctx, verbReopenLog) }

// Ping waits until the supervisor answers.
func (t Task) Ping(ctx context.Context) error { return t.do(ctx, verbPing) }

func (t Task) do(ctx context.Context, v verb) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, err := t.call(ctx, request{Verb: v})
	if err != nil {
		return err
	}
	return r.outcome(ctx)
}

// Attach connects the streams to the container's first process.
func (t Task) Attach(ctx context.Context, streams backend.Streams) error {
	ends, err := stdio.Pipes(streams)
	if err != nil {
		return err
	}
	defer ends.Finish(0)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, err := t.call(ctx, request{Verb: verbAttach, Stdin: streams.Stdin != nil}, ends.Theirs...)
	if err != nil {
		return err
	}
	go stdio.EachSize(ctx, streams, func(size backend.TerminalSize) { send(r.conn, request{Verb: verbResize, Size: size}) })
	return r.outcome(ctx)
}

// Exec runs a process in the container, and returns its exit code. It calls started, if that is
// set, once the process runs. If the context ends first, or the agent dies, the process's group is killed.
func (t Task) Exec(ctx context.Context, process specs.Process, streams backend.Streams, started func()) (int32, error) {
	dir, err := os.MkdirTemp(t.Bundle, "exec")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	process.Terminal = streams.TTY
	if size, ok := stdio.FirstSize(streams, firstSizeTime); ok {
		process.ConsoleSize = &specs.Box{Width: uint(size.Width), Height: uint(size.Height)}
	}
	if err := jsonfile.Write(filepath.Join(dir, processFile), process); err != nil {
		return 0, err
	}

	ends, patience := new(stdio.Ends), time.Duration(0)
	defer func() { ends.Finish(patience) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var console *net.UnixListener
	if streams.TTY {
		if console, err = unixsock.Listen(filepath.Join(dir, consoleFile)); err != nil {
			return 0, err
		}
		defer console.Close()
	} else if pipes, err := stdio.Pipes(streams); err != nil {
		return 0, err
	} else {
		ends = pipes
		_ = shareWithAnyUser(ends.Theirs) // Only a reopening of /dev/stdout depends on it.
	}

	r, err := t.call(ctx, request{Verb: verbExec, Dir: dir, TTY: streams.TTY}, ends.Theirs...)
	if err != nil {
		return 0, err
	}
	if reply, err := r.next(ctx); err != nil {
		return 0, err
	} else if reply.Failure != "" {
		return 0, fmt.Errorf("%w: %s", ErrCannotRun, reply.Failure)
	}
	if streams.TTY {
		terminal, err := connectTerminal(ctx, console, streams)
		if err != nil {
			return 0, err
		}
		ends = terminal
	}
	if started != nil {
		started()
	}
	reply, err := r.next(ctx)
	if err == nil {
		patience = outputPatience
	}
	return reply.Code, err
}

func connectTerminal(ctx context.Context, console *net.UnixListener, streams backend.Streams) (*stdio.Ends, error) {
	master, err := receiveTerminal(console)
	if err != nil {
		return nil, err
	}
	return stdio.Terminal(ctx, master, streams)
}
