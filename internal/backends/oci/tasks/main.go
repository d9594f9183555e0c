//go:build linux

package tasks

import (
	"encoding/json"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/cgroup"
	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

const (
	// ProgramName is a supervisor's argv[0]. Its argument only tells people whose it is.
	ProgramName = "keelet-containers"
	agentFD     = 3
	// maxAssignment is more than a Task's paths can take.
	maxAssignment = 64 << 10
)

// Main returns at once, unless a [Launcher] started this process. Then it supervises
// containers and exits. A program must call it before anything else.
func Main() {
	if len(os.Args) != 2 || os.Args[0] != ProgramName {
		return
	}
	// There is nowhere to log. The agent sees an early exit, and reports that the start failed.
	if err := supervise(); err != nil {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

func supervise() error {
	debug.SetGCPercent(25)
	// Without this, process lists would call it "exe".
	_ = os.WriteFile("/proc/self/comm", []byte(ProgramName), 0)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	agent, err := connOf(os.NewFile(agentFD, "agent"))
	if err != nil {
		return err
	}
	// A signal to all of keelet must not end the supervisor. It is handled, since containers
	// would inherit it as ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	children, exits := newReaper(), make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			children.reap()
		}
	}()

	var containers sync.WaitGroup
	cgroups, packet := cgroup.OpenFS("/sys/fs/cgroup"), make([]byte, maxAssignment)
	for {
		n, files, _ := unixsock.Receive(agent, packet) // However the agent ends, nothing is read.
		if n == 0 {
			break
		}
		var a assignment
		if err := json.Unmarshal(packet[:n], &a); err == nil && len(files) == 1 {
			if listener, err := net.FileListener(files[0]); err == nil {
				containers.Go(func() { newContainer(a.Task, children, cgroups).supervise(listener.(*net.UnixListener), a.Start) })
			}
		}
		stdio.Close(files...)
	}
	containers.Wait()
	return nil
}

// connOf closes the file.
func connOf(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
