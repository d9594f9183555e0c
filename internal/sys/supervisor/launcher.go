package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/keelet/keelet/internal/sys/realuser"
	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/unixsock"
)

// Launcher starts supervisors.
type Launcher struct{ binary *binary }

// NewLauncher returns a Launcher. On macOS it may keep a copy of the program in dir.
func NewLauncher(dir string) (*Launcher, error) {
	binary, err := openBinary(dir)
	if err != nil {
		return nil, err
	}
	return &Launcher{binary}, nil
}

// Close leaves every supervisor running.
func (l *Launcher) Close() error { return l.binary.close() }

// Launch starts a supervisor for a directory that [Dir.Init] has prepared. The supervisor keeps
// the spec in memory until [Client.Start], which a later agent may call. The caller must wait
// for the returned process or release it. If Launch fails, nothing runs.
func (l *Launcher) Launch(dir Dir, spec Spec) (*Client, *os.Process, error) {
	// The socket is made here and handed over, so that it answers exactly while the supervisor lives.
	socket, err := unixsock.ListenFor(dir.SocketFile())
	if err != nil {
		return nil, nil, err
	}
	defer socket.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	binary, err := l.binary.path()
	if err != nil {
		return nil, nil, err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer stdio.Close(theirs, ours)
	client, err := Connect(dir)
	if err != nil {
		return nil, nil, err
	}
	attributes := &syscall.SysProcAttr{Setsid: true}
	realuser.Restore(attributes)
	child, err := os.StartProcess(binary, []string{programName, string(dir)}, &os.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1"},
		Files: []*os.File{0: theirs, 1: null, 2: null, socketFD: socket},
		Sys:   attributes,
	})
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("starting a supervisor: %w", err), client.Close())
	}
	// With these closed, the death of the supervisor fails the write and ends the connection.
	stdio.Close(theirs, socket)
	_ = json.NewEncoder(ours).Encode(spec) // Client.Next reports a supervisor that has died.
	return client, child, nil
}
