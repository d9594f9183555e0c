package runnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/podnet"
)

// namespace is a new network namespace, and a thread that stays in it. Without root, a thread
// that has entered one cannot return to the host's.
type namespace struct {
	file *os.File
	work chan func()
}

func newNamespace() (*namespace, error) {
	n := &namespace{work: make(chan func())}
	made := make(chan error)
	go n.inhabit(made)
	return n, <-made
}

func (n *namespace) inhabit(made chan<- error) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The first thread's namespace counts as the process's. While it is locked here, the next
		// goroutine gets another.
		defer runtime.UnlockOSThread()
		next := make(chan error)
		go n.inhabit(next)
		made <- <-next
		return
	}
	err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET))
	if err == nil {
		n.file, err = os.Open(podnet.ThreadNamespace)
	}
	if made <- err; err != nil {
		return
	}
	for do := range n.work {
		do()
	}
}

// do calls a function, which must not wait long, on the namespace's thread.
func (n *namespace) do(call func() error) error {
	result := make(chan error, 1)
	n.work <- func() { result <- call() }
	return <-result
}

func (n *namespace) socket(kind socketKind) (socket *os.File, err error) {
	err = n.do(func() error {
		fd, err := unix.Socket(kind.Domain, kind.Type|unix.SOCK_CLOEXEC, kind.Protocol)
		if err == nil {
			socket = os.NewFile(uintptr(fd), "socket")
		}
		return os.NewSyscallError("socket", err)
	})
	return socket, err
}

func (n *namespace) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Control: replaceSocket(n.socket)}).DialContext(ctx, network, address)
}

// replaceSocket returns a dialer's Control, which swaps its new socket for one from another
// network namespace. The connection then holds no thread there while it is being made.
func replaceSocket(source func(socketKind) (*os.File, error)) func(string, string, syscall.RawConn) error {
	replace := func(fd int) error {
		domain, domainErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		if err := errors.Join(domainErr, kindErr); err != nil {
			return err
		}
		socket, err := source(socketKind{Domain: domain, Type: kind})
		if err != nil {
			return fmt.Errorf("making a socket in the run's network: %w", err)
		}
		defer socket.Close()
		if err := unix.Dup3(int(socket.Fd()), fd, unix.O_CLOEXEC); err != nil {
			return err
		}
		return unix.SetNonblock(fd, true)
	}
	return func(_, _ string, raw syscall.RawConn) (err error) {
		if failure := raw.Control(func(fd uintptr) { err = replace(int(fd)) }); failure != nil {
			return failure
		}
		return err
	}
}
