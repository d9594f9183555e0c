package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A connection to a supervisor carries one byte, with any descriptors attached,
// and then requests and replies. A supervisor may be of an older release than
// the agent, so fields and verbs can be added but not changed.

type verb string

const (
	// verbWatch is answered by a status once the container runs, and another at the exit.
	verbWatch verb = "watch"
	// verbStart runs the container, unless it runs already.
	verbStart verb = "start"
	// verbStop sends the stop signal, and kills once Within has passed. It follows
	// a watch on the same connection, so a stop needs no file or new descriptor.
	// Before a start it ends the supervisor.
	verbStop verb = "stop"
	// verbExec runs Argv on three descriptors and is answered by an execResult.
	// Closing the connection first kills the command's process group.
	verbExec verb = "exec"
	// verbEnvironment is answered by the variables of the container's spec, as ByteStrings.
	verbEnvironment verb = "environment"
)

type request struct {
	Verb   verb
	Within time.Duration `json:",omitzero"`
	Argv   []string      `json:",omitzero"`
	TTY    bool          `json:",omitzero"`
	// ExactArgv is Argv with every byte kept. Supervisors of earlier releases read only Argv.
	ExactArgv ByteStrings `json:",omitzero"`
}

func (r request) command() []string {
	if r.ExactArgv != nil {
		return r.ExactArgv
	}
	return r.Argv
}

type execResult struct {
	Code int32
	// Failure says why the command could not start.
	Failure string
}

// listen returns a new listening socket in a container's directory.
func listen(dir Dir) (*os.File, error) {
	if err := os.RemoveAll(dir.SocketFile()); err != nil {
		return nil, err
	}
	address, done, err := socketAddress(string(dir))
	if err != nil {
		return nil, err
	}
	defer done()
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// socketAddress names a container's socket, however long its path is. The name
// holds until done is called.
func socketAddress(dir string) (address *net.UnixAddr, done func(), err error) {
	done = func() {}
	if len(dir)+len("/"+socketFile) >= len(unix.RawSockaddrUnix{}.Path) {
		if dir, done, err = shortAlias(dir); err != nil {
			return nil, nil, err
		}
	}
	return &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, socketFile)}, done, nil
}

// ask sends a request to the supervisor of a container's directory. It fails with [ErrGone]
// if there is none.
func ask(dir Dir, req request, files ...*os.File) (*net.UnixConn, error) {
	conn, err := dialAndSend(dir, req, files)
	if isGone(err) {
		return nil, fmt.Errorf("%w: %w", ErrGone, err)
	}
	return conn, err
}

func dialAndSend(dir Dir, req request, files []*os.File) (*net.UnixConn, error) {
	address, done, err := socketAddress(string(dir))
	if err != nil {
		return nil, err
	}
	defer done()
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return nil, err
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(descriptors[int](files)...)
	}
	if _, _, err = conn.WriteMsgUnix([]byte{0}, rights, nil); err == nil {
		err = json.NewEncoder(conn).Encode(req)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// isGone reports whether an error of dialAndSend proves that there is no supervisor.
func isGone(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == unix.ECONNREFUSED || errno == unix.ENOENT || errno == unix.EPIPE || errno == unix.ECONNRESET || errno == unix.ENOTCONN
}

// receiveFiles reads what ask sends ahead of its request.
func receiveFiles(conn *net.UnixConn) (files []*os.File) {
	control := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil
	}
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "stream"))
		}
	}
	return files
}

// descriptors puts the files in blocking mode, as a child expects them.
func descriptors[T int | uintptr](files []*os.File) []T {
	fds := make([]T, len(files))
	for i, file := range files {
		fds[i] = T(file.Fd())
	}
	return fds
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
