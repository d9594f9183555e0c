package cli_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/keelet/keelet/backend/host"
	"github.com/keelet/keelet/internal/app/cli"
	"github.com/keelet/keelet/internal/serve/local"
	"github.com/keelet/keelet/internal/sys/rootless"
)

// waitTimeout bounds each wait. Only a failing test reaches it.
const waitTimeout = 60 * time.Second

func TestMain(m *testing.M) {
	rootless.Main()
	host.Supervise()
	testscript.Main(m, map[string]func(){"keelet": func() { os.Exit(cli.Main()) }})
}

// TestScripts runs testdata/script on real host processes. Beside testscript's own
// commands, the scripts have these:
//
//	start [-tty] NAME COMMAND...   run in the background, with output to NAME.out
//	type NAME TEXT                 type a line at its terminal
//	signal NAME INT|TERM|KILL
//	ends NAME CODE                 wait for its exit, and check the code (-1 if killed)
//	await FILE PATTERN             wait until the file matches
//	until PATTERN COMMAND...       repeat until the command's output matches
//	exits CODE COMMAND...          run, and check the code
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup:               setUpScript,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": start, "type": typeLine, "signal": sendSignal, "ends": ends, "await": await, "until": until, "exits": exits,
		},
	})
}

type jobsKey struct{}

func setUpScript(env *testscript.Env) error {
	env.Values[jobsKey{}] = map[string]*job{}
	// No script may reach an agent or a runtime of the machine that it runs on.
	env.Setenv("KEELET_ROOT_DIR", filepath.Join(env.WorkDir, "state"))
	env.Setenv("CONTAINER_RUNTIME_ENDPOINT", filepath.Join(env.WorkDir, "no.sock"))
	// A script that fails may leave a run in the background.
	env.Defer(func() {
		roots, _ := filepath.Glob(filepath.Join(env.WorkDir, "xdg/keelet/roots/*"))
		for _, root := range append(roots, filepath.Join(env.WorkDir, "state"), filepath.Join(env.WorkDir, "xdg/keelet")) {
			_ = local.Client{RootDirs: []string{root}}.Stop(context.Background(), true) // Most have no agent.
		}
	})
	env.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	env.Setenv("TERM", "xterm")
	failing := httptest.NewServer(http.NotFoundHandler())
	env.Defer(failing.Close)
	port := strconv.Itoa(failing.Listener.Addr().(*net.TCPAddr).Port)
	env.Setenv("FAILING_PORT", port)
	return errors.Join(
		os.CopyFS(filepath.Join(env.WorkDir, "examples"), os.DirFS("../../../examples")),
		os.CopyFS(filepath.Join(env.WorkDir, "samples"), os.DirFS("testdata/samples")),
		os.CopyFS(filepath.Join(env.WorkDir, "released"), os.DirFS("../../testing/released/testdata")),
		fillIn(env.WorkDir, strings.NewReplacer("@WORK@", env.WorkDir, "@FAILING_PORT@", port)))
}

// fillIn lets manifests name the script's directory as @WORK@, and the port of a server
// that fails every HTTP probe as @FAILING_PORT@.
func fillIn(work string, values *strings.Replacer) error {
	return filepath.WalkDir(work, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, []byte(values.Replace(string(text))), 0o600)
	})
}

type job struct {
	cmd      *exec.Cmd
	terminal *os.File
	done     chan struct{}
}

func jobs(ts *testscript.TestScript) map[string]*job { return ts.Value(jobsKey{}).(map[string]*job) }

func command(ctx context.Context, ts *testscript.TestScript, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "WORK", "TERM", "NO_COLOR", "GORACE", "XDG_STATE_HOME", "KEELET_ROOT_DIR", "CONTAINER_RUNTIME_ENDPOINT"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	return cmd
}

func start(ts *testscript.TestScript, _ bool, args []string) {
	tty := args[0] == "-tty"
	if tty {
		args = args[1:]
	}
	out, err := os.Create(ts.MkAbs(args[0] + ".out"))
	ts.Check(err)
	j := &job{cmd: command(context.Background(), ts, args[1:]), done: make(chan struct{})}
	if tty {
		j.terminal, err = pty.StartWithSize(j.cmd, &pty.Winsize{Rows: 31, Cols: 97})
	} else {
		j.cmd.Stdout, j.cmd.Stderr = out, out
		err = j.cmd.Start()
	}
	ts.Check(err)
	go func() {
		defer close(j.done)
		defer out.Close()
		if tty {
			defer j.terminal.Close()
			_, _ = io.Copy(out, j.terminal) // It ends with an error when the command does.
		}
		_ = j.cmd.Wait() // ends checks the code.
	}()
	jobs(ts)[args[0]] = j
	ts.Defer(j.stop)
}

// stop interrupts until the job ends, which also ends an agent's pods.
func (j *job) stop() {
	for {
		_ = j.cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
		select {
		case <-j.done:
			return
		case <-time.After(2 * time.Second):
		}
	}
}

func typeLine(ts *testscript.TestScript, _ bool, args []string) {
	_, err := fmt.Fprintln(jobs(ts)[args[0]].terminal, args[1])
	ts.Check(err)
}

func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	signals := map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}
	ts.Check(jobs(ts)[args[0]].cmd.Process.Signal(signals[args[1]]))
}

func ends(ts *testscript.TestScript, _ bool, args []string) {
	j := jobs(ts)[args[0]]
	select {
	case <-j.done:
	case <-time.After(waitTimeout):
		ts.Fatalf("still running:\n%s", ts.ReadFile(args[0]+".out"))
	}
	if code := strconv.Itoa(j.cmd.ProcessState.ExitCode()); code != args[1] {
		ts.Fatalf("exit code %s:\n%s", code, ts.ReadFile(args[0]+".out"))
	}
}

func poll(ts *testscript.TestScript, pattern string, look func() []byte) {
	wanted, err := regexp.Compile("(?m)" + pattern)
	ts.Check(err)
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(50 * time.Millisecond) {
		text := look()
		if wanted.Match(text) {
			_, _ = ts.Stdout().Write(text)
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no match in:\n%s", text)
		}
	}
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	poll(ts, args[1], func() []byte {
		text, _ := os.ReadFile(ts.MkAbs(args[0])) // It may not be there yet.
		return text
	})
}

func until(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	poll(ts, args[0], func() []byte {
		text, _ := command(ctx, ts, args[1:]).CombinedOutput() // It may fail until then.
		return text
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	cmd := command(ctx, ts, args[1:])
	cmd.Stdout, cmd.Stderr = ts.Stdout(), ts.Stderr()
	if err := cmd.Run(); strconv.Itoa(cmd.ProcessState.ExitCode()) != args[0] {
		ts.Fatalf("want exit code %s, got %v", args[0], err)
	}
}

func readAll(t *testing.T, patterns ...string) string {
	t.Helper()
	var all strings.Builder
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			all.Write(text)
		}
	}
	return all.String()
}

// Each example must be run, and each of keelet's subcommands in the README or an
// example's header must be run as it stands, by a script or an end-to-end test.
func TestDocumentedCommandsAreRun(t *testing.T) {
	var commands []string
	examples, err := filepath.Glob("../../../examples/*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, example := range examples {
		commands = append(commands, "keelet run examples/"+filepath.Base(example))
	}
	documented := regexp.MustCompile(`(?m)^[#$ ]*(?:sudo )?(?:go run \./cmd/|(?:\./)?bin/)?keelet ((?:run|down|check|claims|get|why|logs|exec|restart)\b[^#\n]*)`)
	for _, match := range documented.FindAllStringSubmatch(readAll(t, "../../../README.md", "../../../examples/*.yaml"), -1) {
		commands = append(commands, "keelet "+strings.TrimSpace(match[1]))
	}
	tests := readAll(t, "testdata/script/*", "../../../test/e2e/run_test.go", "../../../test/e2e/services_test.go")
	slices.Sort(commands)
	for _, command := range slices.Compact(commands) {
		if !regexp.MustCompile(`(?m)^[^#/\n]*` + regexp.QuoteMeta(command) + `("|$)`).MatchString(tests) {
			t.Errorf("no test runs %q", command)
		}
	}
}
