package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

const (
	// programName is a supervisor's argv[0]. Its argument is its container's directory.
	programName = "keelet-supervisor"
	socketFD    = 3
)

// Main returns at once, unless a [Launcher] started this process. Then it supervises the
// container and exits. A program must call it before anything else.
func Main() {
	if IsSupervisor() {
		supervise(Dir(os.Args[1]))
		syscall.Exit(0)
	}
}

// IsSupervisor reports whether a [Launcher] started this process.
func IsSupervisor() bool { return len(os.Args) == 2 && os.Args[0] == programName }

// supervisor belongs to one goroutine, which alone starts, signals and reaps.
// It signals only children that it has not reaped, whose PIDs cannot have been
// given to another process.
type supervisor struct {
	dir    Dir
	spec   Spec
	status Status
	// work carries what other goroutines need done.
	work chan func()

	// toStart and dismissed say what was asked of a supervisor that waits for the start.
	toStart, dismissed bool

	children  map[int]*child
	first     *child
	signalled bool
	watchers  map[net.Conn]bool
}

func supervise(dir Dir) {
	// The parent-death signal follows the thread that forked.
	runtime.LockOSThread()
	s := &supervisor{
		dir: dir, status: Status{Session: os.Getpid()}, work: make(chan func()),
		children: map[int]*child{}, watchers: map[net.Conn]bool{},
	}
	socket := os.NewFile(socketFD, socketFile)
	listener, err := net.FileListener(socket)
	if err != nil || socket.Close() != nil || json.NewDecoder(os.Stdin).Decode(&s.spec) != nil || becomeSupervisor() != nil {
		return
	}
	go s.accept(listener.(*net.UnixListener))
	for !s.toStart && !s.dismissed {
		(<-s.work)()
	}
	// Without the file the container counts as started, so it is never started again.
	if s.dismissed || s.save() != nil || os.Remove(dir.path(unstartedFile)) != nil {
		return
	}

	if s.status.Exit, err = s.run(); err != nil {
		s.status.Exit = StartError(err.Error())
	}
	_ = s.save() // On a full disk, the watchers are still told.
	s.reportToAll()
}

func (s *supervisor) save() error { return s.dir.WriteStatus(s.status) }

func (s *supervisor) report(conn net.Conn) { _ = json.NewEncoder(conn).Encode(s.status) }

func (s *supervisor) reportToAll() {
	for conn := range s.watchers {
		s.report(conn)
	}
}

// run runs the container until none of its processes is left. An error means
// that it could not start.
func (s *supervisor) run() (*backend.Exit, error) {
	// Handling a signal also spares the container from inheriting it as ignored.
	exits, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)

	closeLog, err := s.startFirst()
	if err != nil {
		return nil, err
	}
	s.status.StartedAt = time.Now()
	_ = s.save() // The earlier status is enough to keep it from running twice.
	s.reportToAll()

	for !s.first.reaped {
		select {
		case <-exits:
			s.reap()
		case <-stops:
			s.signalOnce()
		case do := <-s.work:
			do()
		}
	}
	finished := time.Now()
	s.killRest()
	unlogged := closeLog()
	code, message := s.first.code, s.terminationMessage()
	if unlogged != nil {
		message = strings.TrimSuffix(unlogged.Error()+": "+message, ": ")
	}
	return &backend.Exit{Code: code, Reason: backend.ReasonFor(code), Message: message, FinishedAt: finished}, nil
}

// startFirst starts the container's command, with its output going to the log.
func (s *supervisor) startFirst() (closeLog func() error, err error) {
	log, err := crilog.NewWriter(s.dir.LogFile(), s.spec.LogMaxSize, s.spec.LogMaxFiles)
	if err != nil {
		return nil, err
	}
	stdout, stderr := log.Stream(crilog.Stdout), log.Stream(crilog.Stderr)
	streams, err := openPipes(backend.Streams{Stdout: stdout, Stderr: stderr})
	if err != nil {
		return nil, err
	}
	defer closeAll(streams.theirs)
	if s.first, err = s.start(s.spec.Argv, streams.theirs, false); err != nil {
		return nil, err
	}
	return func() error {
		streams.finish()
		_ = errors.Join(stdout.Close(), stderr.Close()) // The log counts what they lose.
		return log.Close()
	}, nil
}

func (s *supervisor) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // It is out of descriptors.
			continue
		}
		go s.serve(conn)
	}
}

func (s *supervisor) serve(conn *net.UnixConn) {
	files := receiveFiles(conn)
	var command *child
	for requests := json.NewDecoder(conn); ; {
		var req request
		if requests.Decode(&req) != nil {
			break
		}
		s.work <- func() {
			switch req.Verb {
			case verbWatch:
				s.watchers[conn] = true
				if s.first != nil {
					s.report(conn)
				}
			case verbStart:
				s.toStart = true
			case verbStop:
				s.stop(req.Within)
			case verbEnvironment:
				_ = json.NewEncoder(conn).Encode(s.spec.Given)
			case verbExec:
				command = s.exec(req, files, conn)
			}
		}
	}
	s.work <- func() {
		delete(s.watchers, conn)
		if command != nil {
			command.kill()
		}
		closeAll(files)
		_ = conn.Close()
	}
}

func (s *supervisor) stop(within time.Duration) {
	if s.first == nil {
		s.dismissed = true
		return
	}
	if within > 0 {
		s.signalOnce()
	}
	time.AfterFunc(within, func() { s.work <- s.first.kill })
}

// exec returns nil if the command could not start.
func (s *supervisor) exec(req request, files []*os.File, conn net.Conn) *child {
	defer closeAll(files)
	reply := func(result execResult) { _ = json.NewEncoder(conn).Encode(result) }
	command, err := s.start(req.command(), files, req.TTY)
	if err != nil {
		reply(execResult{Failure: err.Error()})
		return nil
	}
	command.onExit = func() { reply(execResult{Code: command.code}) }
	return command
}

// signalOnce signals the first process alone, as a container runtime does. Many
// programs take a second signal as an order to quit at once.
func (s *supervisor) signalOnce() {
	if !s.signalled && !s.first.reaped {
		s.signalled = true
		_ = syscall.Kill(s.first.pid, s.spec.StopSignal)
	}
}

func (s *supervisor) terminationMessage() string {
	var log string
	if s.spec.MessageFromLog && s.first.code != 0 {
		log = s.dir.LogFile()
	}
	message, err := crilog.TerminationMessage(context.Background(), string(s.spec.MessageFile), log)
	if err != nil {
		// The supervisor is about to exit, so there is no later try.
		return "The termination message could not be read: " + err.Error()
	}
	return message
}
