//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/process"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// orphan is a first process whose supervisor has died. Its handle is nil if it has gone too.
type orphan struct{ handle *os.File }

func adopt(status Status) orphan {
	fd, err := unix.PidfdOpen(status.PID, 0)
	if err != nil {
		return orphan{}
	}
	// The handle stays with one process, so a check after taking it rules out a reused PID.
	if now, ok := process.Describe(status.PID); !ok || now.Ticks != status.Ticks {
		_ = unix.Close(fd)
		return orphan{}
	}
	return orphan{os.NewFile(uintptr(fd), "process")}
}

func (o orphan) control(use func(fd int)) {
	if raw, err := o.handle.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

func (o orphan) signal(signal syscall.Signal) {
	o.control(func(fd int) { _ = unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// wait knows the exit code on Linux 6.15 and later, which keeps it once the new parent has reaped.
func (o orphan) wait() (code int32, known bool) {
	defer o.handle.Close()
	o.control(func(fd int) {
		poll(fd, unix.POLLIN, -1)
		const reapingMilliseconds = 1000
		poll(fd, unix.POLLHUP, reapingMilliseconds)
		code, known = recordedExit(fd)
	})
	return code, known
}

// recordedExit calls PIDFD_GET_INFO, which package unix lacks.
func recordedExit(fd int) (code int32, known bool) {
	const getInfo, wantExit = 0xC040FF0B, 1 << 3
	info := struct {
		mask   uint64
		_      [52]byte
		status int32
	}{mask: wantExit}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), getInfo, uintptr(unsafe.Pointer(&info)))
	return supervisor.ExitCode(syscall.WaitStatus(info.status)), errno == 0 && info.mask&wantExit != 0
}

func poll(fd int, event int16, milliseconds int) {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, milliseconds); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// mountNamespace tells the processes of a container that has neither a cgroup nor a PID
// namespace of its own. While it is held open, no other namespace gets its number.
type mountNamespace struct{ file *os.File }

func mountNamespacePath(pid int) string { return fmt.Sprintf("/proc/%d/ns/mnt", pid) }

func holdMountNamespace(pid int) mountNamespace {
	file, _ := os.Open(mountNamespacePath(pid)) // It may have exited already.
	return mountNamespace{file}
}

func (n mountNamespace) killAll() {
	defer n.file.Close()
	held, err := n.file.Stat()
	if err != nil {
		return
	}
	// A PID that was reused at once could have led to the supervisor's own.
	if own, err := os.Stat(mountNamespacePath(os.Getpid())); err != nil || os.SameFile(held, own) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	_, _ = wait.Retry(ctx, backoff.Sequence{First: time.Millisecond, Max: time.Second}, func() (bool, error) {
		killed, _ := process.KillEach(func(p process.Process) bool {
			theirs, err := os.Stat(mountNamespacePath(p.PID))
			return err == nil && os.SameFile(held, theirs)
		})
		return killed == 0, nil
	})
}
