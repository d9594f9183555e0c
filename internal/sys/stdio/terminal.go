package stdio

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
)

// NewTerminal connects the streams to a new terminal. Sizes are applied until the context ends.
func NewTerminal(ctx context.Context, streams backend.Streams) (*Ends, error) {
	master, terminal, err := pty.Open()
	if err != nil {
		return nil, err
	}
	e, err := Terminal(ctx, master, streams)
	if err != nil {
		return nil, errors.Join(err, terminal.Close())
	}
	e.Theirs = []*os.File{terminal, terminal, terminal}
	return e, nil
}

// Terminal is [NewTerminal] for the master of an existing terminal, which it takes over.
func Terminal(ctx context.Context, master *os.File, streams backend.Streams) (*Ends, error) {
	master, err := NonBlocking(master)
	if err != nil {
		return nil, err
	}
	// A size that is known already must be in place before the command starts.
	if size, ok := FirstSize(streams, 0); ok {
		Resize(master, size)
	}
	e := &Ends{input: master}
	e.CopyOut(streams.Stdout, master)
	if streams.Stdin != nil {
		const endOfFile = "\x04"
		e.copyIn(streams.Stdin, func() { _, _ = master.WriteString(endOfFile) })
	}
	go EachSize(ctx, streams, func(size backend.TerminalSize) { Resize(master, size) })
	return e, nil
}

// FirstSize takes the size that is waiting in the streams of a terminal, or one that comes in time.
func FirstSize(streams backend.Streams, patience time.Duration) (size backend.TerminalSize, ok bool) {
	if !streams.TTY || streams.Resize == nil {
		return size, false
	}
	select {
	case size, ok = <-streams.Resize:
		return size, ok
	default:
	}
	select {
	case size, ok = <-streams.Resize:
	case <-time.After(patience):
	}
	return size, ok
}

// EachSize calls apply with each size of the streams, until the context ends.
func EachSize(ctx context.Context, streams backend.Streams, apply func(backend.TerminalSize)) {
	for {
		select {
		case size, ok := <-streams.Resize:
			if !ok {
				return
			}
			apply(size)
		case <-ctx.Done():
			return
		}
	}
}

// Resize sets a terminal's size, unless it has been closed.
func Resize(master *os.File, size backend.TerminalSize) {
	if raw, err := master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: size.Width, Row: size.Height})
		})
	}
}
