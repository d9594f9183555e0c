// Package stdio connects a command's pipes or terminal to streams.
package stdio

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
)

// maxBuffered is the most that a pipe can hold.
const maxBuffered = 1 << 20

// Ends holds the descriptors between a command and its streams. The zero value has none.
type Ends struct {
	// Theirs are the command's three ends. Close them once it has them.
	Theirs []*os.File
	// outputs are the ends that are being copied from, and input the one copied to.
	outputs []*os.File
	input   *os.File
	copying sync.WaitGroup
}

// Pipes connects the streams to three new pipes.
func Pipes(streams backend.Streams) (*Ends, error) {
	var ends []*os.File
	for range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			Close(ends...)
			return nil, err
		}
		ends = append(ends, r, w)
	}
	e := &Ends{Theirs: []*os.File{ends[0], ends[3], ends[5]}, input: ends[1]}
	e.CopyOut(streams.Stdout, ends[2])
	e.CopyOut(streams.Stderr, ends[4])
	e.copyIn(streams.Stdin, func() { _ = e.input.Close() })
	return e, nil
}

// copyIn is not awaited: only its owner can interrupt a read of the stream.
func (e *Ends) copyIn(from io.Reader, atEnd func()) {
	if from == nil {
		atEnd()
		return
	}
	go func() {
		_, _ = io.Copy(e.input, from)
		atEnd()
	}()
}

// CopyOut copies a file that does not block, and closes it at [Ends.Finish]. It reads on even
// if writing fails, so that a full disk blocks no process.
func (e *Ends) CopyOut(to io.Writer, from *os.File) { e.CopyOutWith(to, from, unix.Read) }

// CopyOutWith is [Ends.CopyOut] with a function in the place of read(2).
func (e *Ends) CopyOutWith(to io.Writer, from *os.File, read func(fd int, buffer []byte) (int, error)) {
	to = cmp.Or(to, io.Discard)
	e.outputs = append(e.outputs, from)
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	e.copying.Go(func() {
		buffer := make([]byte, 32<<10)
		var n int
		try := func(fd uintptr) (done bool) {
			var err error
			for n, err = read(int(fd), buffer); errors.Is(err, unix.EINTR); {
				n, err = read(int(fd), buffer)
			}
			return !errors.Is(err, unix.EAGAIN)
		}
		for raw.Read(try) == nil && n > 0 {
			_, _ = to.Write(buffer[:n])
		}
		// After Finish, take what is buffered and wait for no more.
		_ = raw.Control(func(fd uintptr) {
			for room := maxBuffered; room > 0 && try(fd) && n > 0; room -= n {
				_, _ = to.Write(buffer[:n])
			}
		})
	})
}

// Finish passes on all that has been written so far. For the end of the output, which a
// process in the background may hold open, it waits no longer than patience.
func (e *Ends) Finish(patience time.Duration) {
	for _, file := range e.outputs {
		_ = file.SetReadDeadline(time.Now().Add(patience))
	}
	e.copying.Wait()
	Close(append(e.outputs, e.input)...)
}

// NonBlocking returns a copy of a file that can be given a deadline, and closes the file.
func NonBlocking(file *os.File) (*os.File, error) {
	defer file.Close()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

// Descriptors puts the files in blocking mode, as a child expects them.
func Descriptors[T int | uintptr](files []*os.File) []T {
	fds := make([]T, len(files))
	for i, file := range files {
		fds[i] = T(file.Fd())
	}
	return fds
}

// Close closes files with nothing left to flush. They may be nil, or closed already.
func Close(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
