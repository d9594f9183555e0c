package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a daemon that can be stopped and started again. It is not safe for
// concurrent use.
type Process struct {
	// Argv and Env take effect at the next Start.
	Argv, Env []string
	// wrapper is a command that executes the arguments that follow it.
	wrapper []string
	// Log is the file that holds the output of all its runs.
	Log string

	cmd  *exec.Cmd
	done chan struct{}
}

// Process returns a daemon that is not yet started. The name is for its log.
func (l *Lab) Process(name, program string, args ...string) *Process {
	return &Process{
		Argv: append([]string{program}, args...),
		// Nothing of the user's, such as a proxy or a registry login, reaches it.
		Env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.path("home")},
		Log: l.path("logs", name+".log"),
	}
}

// Start starts the process, which must not be running.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is running already", p.Argv[0])
	}
	if err := os.MkdirAll(filepath.Dir(p.Log), 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(p.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	argv := slices.Concat(p.wrapper, p.Argv)
	cmd, done := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/run", p.Env, log, log
	// The terminal's Ctrl-C is not for daemons.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.done = cmd, done
	go func() {
		defer close(done)
		_ = cmd.Wait() // Wait reads the outcome from cmd.
	}()
	return nil
}

// Running reports whether the process has started and not yet exited.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the process ID of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal if the process is running.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal) // It can only have exited since.
	}
}

// Wait waits for the process to exit, and returns its exit code: -1 for a signal.
func (p *Process) Wait(timeout time.Duration) (int, error) {
	if p.cmd == nil {
		return 0, nil
	}
	select {
	case <-p.done:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-time.After(timeout):
		return 0, fmt.Errorf("%s is still running after %v", p.Argv[0], timeout)
	}
}

// Stop sends a signal and waits for the process to exit.
func (p *Process) Stop(signal syscall.Signal) error {
	p.Signal(signal)
	_, err := p.Wait(30 * time.Second)
	return err
}

// Await polls until the process is ready. If it exits first, or takes too long,
// the error has the end of its log.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	err := Poll(ctx, startTimeout, func(ctx context.Context) error {
		if !p.Running() {
			return nil
		}
		return ready(ctx)
	})
	if err == nil && !p.Running() {
		err = errors.New("it has exited")
	}
	if err != nil {
		return fmt.Errorf("%s is not ready: %w\n%s", p.Argv[0], err, p.Tail(20))
	}
	return nil
}

// Output returns all that the process has written.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.Log) // There is no file before the first start.
	return string(text)
}

// Tail returns the last lines of the output.
func (p *Process) Tail(n int) string {
	lines := slices.Collect(strings.Lines(p.Output()))
	return strings.Join(lines[max(0, len(lines)-n):], "")
}
