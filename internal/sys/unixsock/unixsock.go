// Package unixsock has Unix sockets at paths of any length, which can carry descriptors.
package unixsock

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen replaces a socket. Its file stays when the listener is closed.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	address, done, err := addressOf(path)
	if err != nil {
		return nil, err
	}
	defer done()
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}

// ListenFor is [Listen] for a socket that is handed to another process.
func ListenFor(path string) (*os.File, error) {
	listener, err := Listen(path)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.File()
}

// Dial connects to a socket.
func Dial(path string) (*net.UnixConn, error) {
	address, done, err := addressOf(path)
	if err != nil {
		return nil, err
	}
	defer done()
	return net.DialUnix("unix", nil, address)
}

// addressOf returns a name that holds until done is called.
func addressOf(path string) (address *net.UnixAddr, done func(), err error) {
	dir, done := filepath.Dir(path), func() {}
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		if dir, done, err = shortAlias(dir); err != nil {
			return nil, nil, err
		}
	}
	return &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, filepath.Base(path))}, done, nil
}

// IsGone reports whether an error of dialling or writing proves that nothing serves the socket.
func IsGone(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == unix.ECONNREFUSED || errno == unix.ENOENT || errno == unix.EPIPE || errno == unix.ECONNRESET || errno == unix.ENOTCONN
}

// Send writes a message that is not empty, with the files attached. It puts them in blocking mode.
func Send(conn *net.UnixConn, message []byte, files ...*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(message, rights, nil)
	return err
}

// Receive reads once into the buffer, and returns the three files at most that came with it.
func Receive(conn *net.UnixConn, buffer []byte) (n int, files []*os.File, err error) {
	control := make([]byte, unix.CmsgSpace(3*4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(buffer, control)
	if err != nil {
		return 0, nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "stream"))
		}
	}
	return n, files, nil
}

// Ask connects to a socket, and sends one byte with the files attached and then a request as JSON.
func Ask[T any](path string, request T, files ...*os.File) (*net.UnixConn, error) {
	conn, err := Dial(path)
	if err != nil {
		return nil, err
	}
	if err = Send(conn, []byte{0}, files...); err == nil {
		err = json.NewEncoder(conn).Encode(request)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// ReceiveFiles reads what [Ask] sends ahead of its request.
func ReceiveFiles(conn *net.UnixConn) []*os.File {
	_, files, _ := Receive(conn, make([]byte, 1)) // The read of the request fails too.
	return files
}
