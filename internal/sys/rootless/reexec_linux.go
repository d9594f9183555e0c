package rootless

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// Reexec runs this command line again as uid 0 of a new user and mount namespace, and returns
// its exit code: 128 and the number for a signal. The child has this process's standard
// streams, gets its signals and dies with it. The end of the context sends it SIGTERM.
func Reexec(ctx context.Context) (exitCode int, err error) {
	// The kernel sends the parent-death signal when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)

	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	if err := Start(ctx, cmd); err != nil {
		return 1, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for cancelled := ctx.Done(); ; {
		select {
		case s := <-signals:
			// The signal may end the context too, which must not add a SIGTERM to it.
			cancelled = nil
			_ = cmd.Process.Signal(s) // It can only have exited.
		case <-cancelled:
			cancelled = nil
			if len(signals) == 0 {
				_ = cmd.Process.Signal(syscall.SIGTERM)
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return 1, err
			}
			if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}
