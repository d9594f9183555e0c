//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/keelet/keelet/internal/sys/stdio"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// reaper collects a supervisor's children: the runtime's commands, and the processes that those
// leave behind. It signals only those that it has not reaped, whose PIDs cannot have been reused.
type reaper struct {
	mu       sync.Mutex
	children map[int]*child
	// unclaimed holds the exits of processes that ended before the runtime had named them. It is
	// kept while any command that will name one is under way.
	unclaimed map[int]unclaimedExit
	detaching int
	reaped    uint64
}

type unclaimedExit struct {
	code int32
	// order is the count of reaped processes, this one included.
	order uint64
}

// child is a process whose exit code is valid once exited is closed.
type child struct {
	pid    int
	code   int32
	exited chan struct{}
}

func newReaper() *reaper {
	return &reaper{children: map[int]*child{}, unclaimed: map[int]unclaimedExit{}}
}

// reap collects every child that has ended.
func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var how syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &how, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if pid <= 0 {
			return
		}
		r.reaped++
		if c := r.children[pid]; c != nil {
			delete(r.children, pid)
			c.code = supervisor.ExitCode(how)
			close(c.exited)
		} else if r.detaching > 0 {
			r.unclaimed[pid] = unclaimedExit{supervisor.ExitCode(how), r.reaped}
		}
	}
}

func (r *reaper) signal(c *child, signal syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.children[c.pid] == c {
		_ = syscall.Kill(c.pid, signal)
	}
}

func (r *reaper) killGroup(c *child) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.children[c.pid] == c {
		_ = syscall.Kill(-c.pid, syscall.SIGKILL)
		_ = syscall.Kill(c.pid, syscall.SIGKILL) // It may have left its group.
	}
}

// run runs a command of the runtime in a directory, and kills it if the context ends.
func (r *reaper) run(ctx context.Context, runtime Runtime, dir string, files []*os.File, args ...string) error {
	if files == nil {
		files = []*os.File{os.Stdin, os.Stdout, os.Stderr} // All are /dev/null.
	}
	c := &child{exited: make(chan struct{})}
	attributes := &syscall.ProcAttr{
		Dir: dir, Env: Environment(), Files: stdio.Descriptors[uintptr](files),
		// A command that outlived its supervisor would race with the next one's.
		Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	var err error
	r.mu.Lock()
	if c.pid, err = syscall.ForkExec(runtime.Path, runtime.loggedArgv(dir, args...), attributes); err == nil {
		r.children[c.pid] = c
	}
	r.mu.Unlock()
	if err != nil {
		return fmt.Errorf("cannot run %s: %w", runtime.Path, err)
	}
	defer context.AfterFunc(ctx, func() { r.signal(c, syscall.SIGKILL) })()
	<-c.exited
	if c.code != 0 {
		return runtime.failure(dir, c.code)
	}
	return nil
}

// detach runs a command that leaves a process behind and writes its PID to the directory's
// pidFile. It returns that process.
func (r *reaper) detach(ctx context.Context, runtime Runtime, dir string, files []*os.File, args ...string) (*child, error) {
	r.mu.Lock()
	began := r.reaped
	r.detaching++
	r.mu.Unlock()

	c := &child{exited: make(chan struct{})}
	err := r.run(ctx, runtime, dir, files, args...)
	if err == nil {
		c.pid, err = readPID(dir)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	exit := r.unclaimed[c.pid]
	if r.detaching--; r.detaching == 0 {
		clear(r.unclaimed)
	}
	if err != nil {
		return nil, err
	}
	if exit.order > began {
		c.code = exit.code
		close(c.exited)
	} else {
		r.children[c.pid] = c
	}
	return c, nil
}

func readPID(dir string) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, pidFile))
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 {
		return 0, fmt.Errorf("the runtime gave %q as a process ID", text)
	}
	return pid, nil
}
