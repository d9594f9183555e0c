//go:build linux

package tasks

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// Launcher hands tasks to the agent's own supervisor, which it starts when there is none.
type Launcher struct {
	// Name is the supervisor's argument.
	Name string
	// Detach, if set, takes a new supervisor out of the agent's cgroup.
	Detach func(pid int) error

	mu     sync.Mutex
	conn   *net.UnixConn
	closed bool
}

// Prepare starts the supervisor ahead of its first task. A failure shows again then.
func (l *Launcher) Prepare() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.ensureSupervisor()
}

// Close lets the supervisor end with its last container.
func (l *Launcher) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.dropSupervisor()
}

// assign returns a connection that watches the task. If it fails, no supervisor has the task.
func (l *Launcher) assign(a assignment) (*net.UnixConn, error) {
	// The socket is made here and handed over, so that it answers exactly while a supervisor has the task.
	socket, err := unixsock.ListenFor(a.Task.path(socketFile))
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	watch, err := a.Task.ask(request{Verb: verbWatch})
	if err != nil {
		return nil, err
	}
	packet, err := json.Marshal(a)
	if err == nil {
		err = l.send(packet, socket)
	}
	if unixsock.IsGone(err) {
		err = l.send(packet, socket)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a supervisor: %w", err), watch.Close())
	}
	return watch, nil
}

func (l *Launcher) send(packet []byte, socket *os.File) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.ensureSupervisor(); err != nil {
		return err
	}
	err := unixsock.Send(l.conn, packet, socket)
	if err != nil {
		l.dropSupervisor()
	}
	return err
}

func (l *Launcher) dropSupervisor() {
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}

func (l *Launcher) ensureSupervisor() error {
	if l.closed {
		return net.ErrClosed
	} else if l.conn != nil {
		return nil
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "supervisor"), os.NewFile(uintptr(pair[1]), "agent")
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	defer stdio.Close(ours, theirs, null)
	if err != nil {
		return err
	}
	// This path leads to the program even after its file was replaced, as by an upgrade.
	child, err := os.StartProcess("/proc/self/exe", []string{ProgramName, l.Name}, &os.ProcAttr{
		Dir: "/", Env: Environment(),
		Files: []*os.File{0: null, 1: null, 2: null, agentFD: theirs},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return err
	}
	go child.Wait() //nolint:errcheck // Its death shows on its sockets.
	if l.Detach != nil {
		if err := l.Detach(child.Pid); err != nil {
			return err
		}
	}
	l.conn, err = connOf(ours)
	return err
}
