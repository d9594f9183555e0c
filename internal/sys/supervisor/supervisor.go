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
	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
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

	// startRequested and cancelled end the wait for the start. A stop before it cancels.
	startRequested, cancelled bool

	children map[int]*child
	// main is the container's own command, once it runs.
	main      *child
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
	// There is nowhere to log. The agent sees an early exit, and reports that the start failed.
	if err := s.setUp(); err != nil {
		return
	}
	for !s.startRequested && !s.cancelled {
		do := <-s.work
		do()
	}
	if s.cancelled {
		return
	}
	if err := s.markStarted(); err != nil {
		return
	}
	exit, err := s.run()
	if err != nil {
		exit = StartError(err.Error())
	}
	s.status.Exit = exit
	_ = s.save() // On a full disk, the watchers are still told.
	s.reportToAll()
}

// setUp takes over the socket and the spec that [Launcher.Launch] has passed, and begins to serve.
func (s *supervisor) setUp() error {
	socket := os.NewFile(socketFD, socketFile)
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	if err := socket.Close(); err != nil {
		return err
	}
	if err := json.NewDecoder(os.Stdin).Decode(&s.spec); err != nil {
		return err
	}
	if err := becomeSupervisor(); err != nil {
		return err
	}
	go s.accept(listener.(*net.UnixListener))
	return nil
}

// markStarted comes before the command runs, so that no crash can make it run twice.
func (s *supervisor) markStarted() error {
	if err := s.save(); err != nil {
		return err
	}
	return os.Remove(s.dir.path(unstartedFile))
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

	closeLog, err := s.startMain()
	if err != nil {
		return nil, err
	}
	s.status.StartedAt = time.Now()
	_ = s.save() // The earlier status is enough to keep it from running twice.
	s.reportToAll()

	for !s.main.reaped {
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
	logErr := closeLog()
	code, message := s.main.code, s.terminationMessage()
	if logErr != nil {
		message = strings.TrimSuffix(logErr.Error()+": "+message, ": ")
	}
	return &backend.Exit{Code: code, Reason: backend.ReasonFor(code), Message: message, FinishedAt: finished}, nil
}

// startMain starts the container's command, with its output going to the log.
func (s *supervisor) startMain() (closeLog func() error, err error) {
	log, err := crilog.NewWriter(s.dir.LogFile(), s.spec.LogMaxSize, s.spec.LogMaxFiles)
	if err != nil {
		return nil, err
	}
	stdout, stderr := log.Stream(crilog.Stdout), log.Stream(crilog.Stderr)
	streams, err := stdio.Pipes(backend.Streams{Stdout: stdout, Stderr: stderr})
	if err != nil {
		return nil, err
	}
	defer stdio.Close(streams.Theirs...)
	if s.main, err = s.start(s.spec.Argv, streams.Theirs, false); err != nil {
		return nil, err
	}
	return func() error {
		streams.Finish(0)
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

// serve reads one connection's requests, and hands each to the supervisor's goroutine.
func (s *supervisor) serve(conn *net.UnixConn) {
	files := unixsock.ReceiveFiles(conn)
	var command *child
	for requests := json.NewDecoder(conn); ; {
		var req request
		if err := requests.Decode(&req); err != nil {
			break
		}
		s.work <- func() {
			switch req.Verb {
			case verbWatch:
				s.watchers[conn] = true
				if s.main != nil {
					s.report(conn)
				}
			case verbStart:
				s.startRequested = true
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
		stdio.Close(files...)
		_ = conn.Close()
	}
}

func (s *supervisor) stop(within time.Duration) {
	if s.main == nil {
		s.cancelled = true
		return
	}
	if within > 0 {
		s.signalOnce()
	}
	time.AfterFunc(within, func() { s.work <- s.main.kill })
}

// exec returns nil if the command could not start.
func (s *supervisor) exec(req request, files []*os.File, conn net.Conn) *child {
	defer stdio.Close(files...)
	reply := func(result execResult) { _ = json.NewEncoder(conn).Encode(result) }
	command, err := s.start(req.command(), files, req.TTY)
	if err != nil {
		reply(execResult{Failure: err.Error()})
		return nil
	}
	command.onExit = func() { reply(execResult{Code: command.code}) }
	return command
}

// signalOnce signals the main process alone, as a container runtime does. Many
// programs take a second signal as an order to quit at once.
func (s *supervisor) signalOnce() {
	if !s.signalled && !s.main.reaped {
		s.signalled = true
		_ = syscall.Kill(s.main.pid, s.spec.StopSignal)
	}
}

func (s *supervisor) terminationMessage() string {
	var log string
	if s.spec.MessageFromLog && s.main.code != 0 {
		log = s.dir.LogFile()
	}
	message, err := crilog.TerminationMessage(context.Background(), string(s.spec.MessageFile), log)
	if err != nil {
		// The supervisor is about to exit, so there is no later try.
		return "The termination message could not be read: " + err.Error()
	}
	return message
}
