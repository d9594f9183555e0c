package supervisor

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
)

// maxBuffered is the most that a pipe can hold.
const maxBuffered = 1 << 20

// stdio connects a command's three descriptors to streams.
type stdio struct {
	// theirs are the command's ends. Close them once it has them.
	theirs []*os.File
	// outputs are the ends that are being copied from, and input the one copied to.
	outputs []*os.File
	input   *os.File
	copying sync.WaitGroup
	done    chan struct{}
}

func openPipes(streams backend.Streams) (*stdio, error) {
	var ends []*os.File
	for range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(ends)
			return nil, err
		}
		ends = append(ends, r, w)
	}
	s := &stdio{theirs: []*os.File{ends[0], ends[3], ends[5]}, input: ends[1], done: make(chan struct{})}
	s.copyOut(streams.Stdout, ends[2])
	s.copyOut(streams.Stderr, ends[4])
	s.copyIn(streams.Stdin, func() { _ = s.input.Close() })
	return s, nil
}

func openTerminal(streams backend.Streams) (*stdio, error) {
	blocking, terminal, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer blocking.Close()
	// Only a descriptor that does not block can be given a deadline.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, terminal.Close())
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, terminal.Close(), unix.Close(fd))
	}
	resize := func(size backend.TerminalSize) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Width, Row: size.Height})
	}
	// A size that is known already must be in place before the command starts.
	select {
	case size := <-streams.Resize:
		resize(size)
	default:
	}

	s := &stdio{theirs: []*os.File{terminal, terminal, terminal}, input: os.NewFile(uintptr(fd), "terminal"), done: make(chan struct{})}
	s.copyOut(streams.Stdout, s.input)
	if streams.Stdin != nil {
		const endOfFile = "\x04"
		s.copyIn(streams.Stdin, func() { _, _ = s.input.WriteString(endOfFile) })
	}
	s.copying.Go(func() {
		for {
			select {
			case size, ok := <-streams.Resize:
				if !ok {
					return
				}
				resize(size)
			case <-s.done:
				return
			}
		}
	})
	return s, nil
}

// copyIn is not awaited: only its owner can interrupt a read of the stream.
func (s *stdio) copyIn(from io.Reader, atEnd func()) {
	if from == nil {
		atEnd()
		return
	}
	go func() {
		_, _ = io.Copy(s.input, from)
		atEnd()
	}()
}

// copyOut reads on even if writing fails, so that a full disk blocks no process.
func (s *stdio) copyOut(to io.Writer, from *os.File) {
	to = cmp.Or(to, io.Discard)
	s.outputs = append(s.outputs, from)
	s.copying.Go(func() {
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				break
			}
			_, _ = to.Write(buffer[:n])
		}
		// After finish, take what is buffered and wait for no more.
		if raw, err := from.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				for room := maxBuffered; room > 0; {
					n, _ := unix.Read(int(fd), buffer)
					if n <= 0 {
						return
					}
					_, _ = to.Write(buffer[:n])
					room -= n
				}
			})
		}
	})
}

// finish passes on all that has been written so far. It does not wait for the
// end of the output, which a process in the background may hold open.
func (s *stdio) finish() {
	close(s.done)
	for _, file := range s.outputs {
		_ = file.SetReadDeadline(time.Now())
	}
	s.copying.Wait()
	closeAll(append(s.outputs, s.input))
}
