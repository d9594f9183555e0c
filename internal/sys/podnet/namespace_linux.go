package podnet

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/namespaces"
)

// ThreadNamespace is the network namespace of the thread that opens it.
const ThreadNamespace = "/proc/thread-self/ns/net"

// Within calls do on a thread in a network namespace. Sockets that it makes stay there.
// Without root the thread cannot return to the host's network, and ends. A child whose
// parent-death signal follows an unlocked thread may then get that signal.
func Within(namespace *os.File, do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The first thread cannot end, and its namespace counts as the process's. While
			// it is locked here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			result <- Within(namespace, do)
			return
		}
		result <- visit(namespace, do)
	}()
	return <-result
}

// visit unlocks the thread only if it is back where it was.
func visit(namespace *os.File, do func() error) error {
	home, err := os.Open(ThreadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("entering the network namespace %s: %w", namespace.Name(), err)
	}
	err = do()
	if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func isNamespace(path string) bool { return namespaces.IsPinned(path) }

func raiseLoopback(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return Within(namespace, func() error {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		request, err := unix.NewIfreq("lo")
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
		return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	})
}
