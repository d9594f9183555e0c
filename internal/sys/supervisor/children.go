package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/sys/process"
	"github.com/keelet/keelet/internal/sys/stdio"
)

// child is a command that a supervisor started. It leads a process group.
type child struct {
	pid    int
	reaped bool
	code   int32
	onExit func()
}

func (c *child) kill() {
	if !c.reaped {
		_ = syscall.Kill(-c.pid, syscall.SIGKILL)
		_ = syscall.Kill(c.pid, syscall.SIGKILL) // It may have left its group.
	}
}

// start runs a command with the container's environment and working directory.
func (s *supervisor) start(argv []string, files []*os.File, tty bool) (*child, error) {
	if len(argv) == 0 || len(files) != 3 {
		return nil, errors.New("no command given")
	}
	if info, err := os.Stat(string(s.spec.Dir)); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the working directory %q does not exist", s.spec.Dir)
	}
	program, err := s.spec.findProgram(argv[0])
	if err != nil {
		return nil, err
	}
	attributes, env := &syscall.SysProcAttr{Setpgid: !tty, Setsid: tty, Setctty: tty}, s.spec.Env
	dieWithParent(attributes)
	if _, set := lookUp(env, "TERM"); tty && !set {
		env = append(slices.Clone(env), "TERM=xterm")
	}
	pid, err := syscall.ForkExec(program, argv, &syscall.ProcAttr{Dir: string(s.spec.Dir), Env: env, Files: stdio.Descriptors[uintptr](files), Sys: attributes})
	if err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", argv[0], err)
	}
	s.children[pid] = &child{pid: pid}
	return s.children[pid], nil
}

// findProgram searches the container's PATH, not the supervisor's.
func (s Spec) findProgram(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	path, _ := lookUp(s.Env, "PATH")
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(string(s.Dir), dir)
		}
		program := filepath.Join(dir, name)
		if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return program, nil
		}
	}
	return "", fmt.Errorf("cannot run %q: executable file not found in $PATH", name)
}

// reap collects the children that have ended, adopted ones too, and reports
// whether none is left.
func (s *supervisor) reap() (childless bool) {
	for {
		var how syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &how, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if pid <= 0 {
			return err != nil
		}
		c := s.children[pid]
		if c == nil {
			continue
		}
		delete(s.children, pid)
		c.reaped, c.code = true, ExitCode(how)
		if c.onExit != nil {
			c.onExit()
		}
	}
}

// killDelays spaces out the rounds of killing, since a process may fork meanwhile.
var killDelays = backoff.Sequence{First: time.Millisecond, Max: time.Second}

// killRest returns once no process of the container is left, but those that have
// become another user's. Where orphans become the supervisor's children, it kills its
// children until it has none. Elsewhere it must recognise them.
func (s *supervisor) killRest() {
	self := os.Getpid()
	isOurs := func(p process.Process) bool {
		if p.Parent == self {
			return true
		}
		if adoptsOrphans || p.Dead {
			return false
		}
		return p.Session == self || p.HasInEnv(s.spec.Marker)
	}
	_, _ = wait.Retry(context.Background(), killDelays, func() (done bool, _ error) {
		childless := s.reap()
		if childless && adoptsOrphans {
			return true, nil
		}
		killed, refused := process.KillEach(isOurs)
		if killed > 0 {
			return false, nil
		}
		return childless || refused > 0, nil
	})
}
