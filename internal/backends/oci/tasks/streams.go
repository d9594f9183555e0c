//go:build linux

package tasks

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// streams connects a container's input and output to its log, and to those who attach.
type streams struct {
	task Task
	// theirs and console are open from prepare until connect, and so are the FIFOs in outputs.
	theirs  []*os.File
	console *net.UnixListener
	outputs []*os.File
	// input is a pipe, a terminal's master, or nil.
	input *os.File

	copying stdio.Ends
	log     *crilog.Writer
	spools  []*spool
	// logging is held for each change of the log.
	logging  sync.Mutex
	attached attachments
}

func newStreams(task Task) *streams {
	return &streams{task: task, attached: attachments{ended: make(chan struct{})}}
}

// prepare returns the descriptors and flags for the runtime's create.
func (s *streams) prepare() (files []*os.File, flags []string, err error) {
	if err := s.openLog(); err != nil {
		return nil, nil, err
	}
	if s.task.TTY {
		s.console, err = unixsock.Listen(s.task.path(consoleFile))
		return nil, []string{"--console-socket", consoleFile}, err
	}
	if s.task.Log == "" {
		return nil, nil, nil
	}
	var stdin *os.File
	if s.task.Stdin {
		stdin, s.input, err = os.Pipe()
	} else {
		stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		return nil, nil, err
	}
	s.theirs = []*os.File{stdin}
	for _, name := range []string{stdoutFile, stderrFile} {
		theirs, err := makeFIFO(s.task.path(name))
		if err != nil {
			return nil, nil, err
		}
		s.theirs = append(s.theirs, theirs)
	}
	if s.task.Stdin {
		err = shareWithAnyUser(s.theirs[:1])
	}
	return s.theirs, nil, errors.Join(err, shareWithAnyUser(s.theirs[1:]), s.openFIFOs())
}

// makeFIFO returns the container's end. With that open for reading too, a write waits
// while there is no supervisor, where it would otherwise end in SIGPIPE.
func makeFIFO(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

// shareWithAnyUser lets a process open /dev/stdout and its like after it has changed its user.
// Only those that hold the descriptors, and the owner of the bundle, can reach the files.
func shareWithAnyUser(pipes []*os.File) error {
	var errs []error
	for _, pipe := range pipes {
		errs = append(errs, pipe.Chmod(0o666))
	}
	return errors.Join(errs...)
}

func (s *streams) openFIFOs() error {
	for _, name := range []string{stdoutFile, stderrFile} {
		ours, err := os.OpenFile(s.task.path(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		s.outputs = append(s.outputs, ours)
	}
	return nil
}

func (s *streams) openLog() error {
	if s.task.Log == "" {
		return nil
	}
	var err error
	s.log, err = crilog.NewPlainWriter(s.task.Log)
	return err
}

// connect begins to copy if the container was created. Otherwise the output is only the runtime's.
func (s *streams) connect(created bool) (err error) {
	stdio.Close(s.theirs...)
	if !created {
		return nil
	}
	if s.task.TTY {
		master, err := receiveTerminal(s.console)
		if err != nil {
			return err
		}
		if s.input, err = stdio.NonBlocking(master); err != nil {
			return err
		}
		s.outputs = []*os.File{s.input}
	}
	s.copyOutputs()
	return nil
}

// reconnect takes up the output after another supervisor. The input ended with that one.
func (s *streams) reconnect() {
	if s.task.Log == "" || s.task.TTY {
		return
	}
	// If the log cannot be opened yet, the output is still read, so that the container goes on.
	_, _ = s.openLog(), s.openFIFOs()
	s.copyOutputs()
}

func (s *streams) copyOutputs() {
	s.openSpools()
	for i, from := range s.outputs {
		to, read := output{attached: &s.attached, index: i}, unix.Read
		if s.log != nil {
			to.log, read = s.spools[i], s.spools[i].read
		}
		s.copying.CopyOutWith(to, from, read)
	}
}

// openSpools also logs what an earlier supervisor has left in them.
func (s *streams) openSpools() {
	if s.log == nil {
		return
	}
	var unlogged []func()
	for i := range s.outputs {
		stream := []crilog.Stream{crilog.Stdout, crilog.Stderr}[i]
		spool := &spool{log: s.log, stream: s.log.Stream(stream), logging: &s.logging}
		s.spools = append(s.spools, spool)
		if s.task.TTY {
			continue
		}
		// The write that was cut off comes first, since the log's size says how far it got.
		if left := spool.open(s.task.path(string(stream) + spoolSuffix)); left.LogSize != notWriting {
			spool.resume(left)
		} else {
			unlogged = append(unlogged, func() { spool.resume(left) })
		}
	}
	for _, resume := range unlogged {
		resume()
	}
}

// output is one of a container's two.
type output struct {
	// log is nil if the container has none.
	log      *spool
	attached *attachments
	index    int
}

func (o output) Write(data []byte) (int, error) {
	o.attached.write(o.index, data)
	if o.log == nil {
		return len(data), nil
	}
	return o.log.Write(data)
}

// receiveTerminal returns the master that a runtime has sent to a console socket.
func receiveTerminal(console *net.UnixListener) (*os.File, error) {
	defer console.Close()
	deadline := time.Now().Add(10 * time.Second)
	_ = console.SetDeadline(deadline)
	conn, err := console.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	_, files, err := unixsock.Receive(conn, make([]byte, 4096))
	if len(files) != 1 {
		stdio.Close(files...)
		return nil, errors.Join(errors.New("the runtime sent no terminal"), err)
	}
	return files[0], nil
}

func (s *streams) reopenLog() error {
	if s.log == nil {
		return errors.New("the container has no log")
	}
	s.logging.Lock()
	defer s.logging.Unlock()
	return s.log.Reopen()
}

func (s *streams) resize(size backend.TerminalSize) {
	if s.task.TTY && s.input != nil {
		stdio.Resize(s.input, size)
	}
}

// finish passes on the rest of the output. It fails if some could not be logged.
func (s *streams) finish() error {
	s.attached.hurry()
	s.copying.Finish(0)
	close(s.attached.ended)
	stdio.Close(s.theirs...)
	stdio.Close(append(s.outputs, s.input)...)
	if s.console != nil {
		_ = s.console.Close()
	}
	if s.log == nil {
		return nil
	}
	for _, spool := range s.spools {
		spool.close()
	}
	return s.log.Close()
}
