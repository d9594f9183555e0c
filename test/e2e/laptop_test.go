package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keelet/keelet/test/lab"
)

// laptop is a machine with no container daemon, on which root or an ordinary user types commands.
// A registry on its loopback has busybox. Its methods fail the test on an error.
type laptop struct {
	*lab.Workstation
	t        *testing.T
	root     bool
	registry *lab.Registry
	busybox  string
	// env is added to each command's.
	env  []string
	runs int
}

func newLaptop(t *testing.T, root bool, tools ...string) *laptop {
	t.Helper()
	l := &laptop{t: t, root: root}
	var err error
	l.Workstation, err = cluster.AddWorkstation(t.Context(), append(tools, "keelet")...)
	l.must(err)
	t.Cleanup(func() { l.must(l.Close()) })
	l.must(l.Within(func() error {
		l.registry = lab.NewRegistry()
		return nil
	}))
	t.Cleanup(l.registry.Close)
	l.busybox = l.push("busybox:1", lab.ImageConfig{Cmd: []string{"sh"}}, nil)
	return l
}

// asRootAndUser runs a test on two laptops side by side.
func asRootAndUser(t *testing.T, test func(*laptop), tools ...string) {
	t.Parallel()
	for name, root := range map[string]bool{"root": true, "user": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newLaptop(t, root, tools...))
		})
	}
}

func (l *laptop) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *laptop) eventually(try func() error) {
	l.t.Helper()
	l.must(lab.Poll(l.t.Context(), patience, func(context.Context) error { return try() }))
}

// push serves busybox with more files, and returns the image's name.
func (l *laptop) push(name string, config lab.ImageConfig, more lab.Files) string {
	l.t.Helper()
	files, err := lab.Busybox()
	l.must(err)
	maps.Copy(files, more)
	image, err := l.registry.Push(name, lab.Image{Config: config, Files: files})
	l.must(err)
	return image
}

func (l *laptop) write(name, text string) {
	l.t.Helper()
	l.must(os.WriteFile(filepath.Join(l.Home, name), []byte(strings.NewReplacer("BUSYBOX", l.busybox, "HOMEDIR", l.Home).Replace(text)), 0o644))
}

func (l *laptop) command(ctx context.Context, line string) *exec.Cmd {
	cmd := l.Command(ctx, "sh", "-c", line)
	if l.root {
		cmd = l.RootCommand(ctx, "sh", "-c", line)
	}
	cmd.Env = append(cmd.Env, l.env...)
	return cmd
}

// try runs a command line, and returns its output and exit code.
func (l *laptop) try(line string) (string, int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.t.Context()), 4*patience)
	defer cancel()
	cmd := l.command(ctx, line)
	output, _ := cmd.CombinedOutput() // The code says how it went.
	return string(output), cmd.ProcessState.ExitCode()
}

// do runs a command line that must succeed, and whose output must match the patterns.
func (l *laptop) do(line string, patterns ...string) string {
	l.t.Helper()
	return l.ends(0, line, patterns...)
}

func (l *laptop) ends(want int, line string, patterns ...string) string {
	l.t.Helper()
	output, code := l.try(line)
	if code != want {
		l.t.Fatalf("%s: exit code %d, want %d:\n%s", line, code, want, output)
	}
	for _, pattern := range patterns {
		l.must(matching(line, output, pattern))
	}
	return output
}

// until repeats a command line until its output matches.
func (l *laptop) until(line, pattern string) {
	l.t.Helper()
	l.eventually(func() error {
		output, _ := l.try(line)
		return matching(line, output, pattern)
	})
}

func (l *laptop) background(line string) *lab.Process {
	l.t.Helper()
	l.runs++
	p := l.Process(fmt.Sprint(filepath.Base(filepath.Dir(l.Home)), "-run", l.runs), l.command(context.WithoutCancel(l.t.Context()), "exec "+line))
	l.must(p.Start())
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Logf("the output of %s:\n%s", line, p.Tail(40))
		}
		if p.Running() {
			l.must(p.Stop(syscall.SIGTERM))
		}
	})
	return p
}

func (l *laptop) shows(p *lab.Process, patterns ...string) {
	l.t.Helper()
	for _, pattern := range patterns {
		l.eventually(func() error { return matching("the output", p.Output(), pattern) })
	}
}

// processes returns those of the laptop whose command line begins with a prefix. Each has the
// laptop's home in its environment, and a container's must be given it.
func (l *laptop) processes(prefix string) (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		argv, _ := os.ReadFile(dir + "/cmdline")
		env, _ := os.ReadFile(dir + "/environ")
		if text := strings.ReplaceAll(string(argv), "\x00", " "); strings.HasPrefix(text, prefix) && strings.Contains(string(env)+text, l.Home) && !strings.Contains(text, "docker-registry") {
			var pid int
			_, _ = fmt.Sscanf(dir, "/proc/%d", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (l *laptop) signal(prefix string, signal syscall.Signal) {
	l.t.Helper()
	pids := l.processes(prefix)
	if len(pids) == 0 {
		l.t.Fatalf("no process is %q", prefix)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // It may have died with another.
	}
}

// noneIs fails if a process's command line begins with a prefix.
func (l *laptop) noneIs(prefix string) error {
	var errs []error
	for _, pid := range l.processes(prefix) {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		errs = append(errs, fmt.Errorf("process %d is left: %q", pid, argv))
	}
	return errors.Join(errs...)
}

// serveOutside returns the URL of a page beyond the laptop, which says "from outside".
func serveOutside(l *laptop) string {
	l.t.Helper()
	listener, err := net.Listen("tcp", l.Gateway+":0")
	l.must(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "from outside")
	})}}
	server.Start()
	l.t.Cleanup(server.Close)
	return server.URL
}

// checkNothingLeft follows a run that has ended.
func (l *laptop) checkNothingLeft() {
	l.t.Helper()
	l.eventually(func() error { return l.noneIs("") })
	if left := l.do(`find .local/state/keelet -path '*/roots/*/claims' ! -path '*/run/*' -prune -o -path '*/roots/*/run/*' ! -type d -print; grep -e "$HOME/.local" /proc/mounts; grep " /run/keelet" /proc/self/mountinfo | grep -v master: || true`); left != "" {
		l.t.Errorf("these are left:\n%s", left)
	}
}
