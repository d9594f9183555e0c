// Package thread runs code that needs a working directory or a umask of its own.
package thread

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Run calls f on a thread whose umask is 0, and whose changes of directory no other sees.
func Run(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, and /proc/self shows its state. While this
			// goroutine holds it, the next gets another.
			defer runtime.UnlockOSThread()
			done <- Run(f)
			return
		}
		// The thread stays locked, so it ends with the goroutine.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
			return
		}
		unix.Umask(0)
		done <- f()
	}()
	return <-done
}
