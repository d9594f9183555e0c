//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/process"
)

func TestMain(m *testing.M) {
	Main()
	os.Exit(m.Run())
}

// scriptedRuntime has runc's commands, and runs its bundle's script with no isolation. It kills the
// supervisor, once, at the step that the file "crash" names. A command never gets started.
const scriptedRuntime = `#!/bin/sh
shift 4
crash() { if [ "$(cat crash 2>/dev/null)" = "$1" ]; then rm crash; kill -9 $PPID; exit 1; fi; }
crash "before $1"
case $1 in
create) sh -c 'until [ -e started ]; do sleep 0.01; done; echo >>runs; exec sh script' & echo $! >pid ;;
start) mkdir started || exit ;;
delete) [ ! -e pid ] || ! grep -qs "$PWD" "/proc/$(cat pid)/environ" || kill -9 "$(cat pid)"; rm -f pid ;;
exec) echo $$ >../hung; exec sleep 600 ;;
esac
crash "after $1"
`

type rig struct {
	*Process
	t   *testing.T
	ctx context.Context
}

func newRig(t *testing.T, script, crash string) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	bundle := t.TempDir()
	r := &rig{t: t, ctx: ctx}
	for name, text := range map[string]string{"runtime": scriptedRuntime, "script": script, "crash": crash} {
		r.must(os.WriteFile(filepath.Join(bundle, name), []byte(text), 0o600))
	}
	launcher := &Launcher{Name: bundle}
	// A shell reads the script, since a file that was just written may be too busy to execute.
	task := Task{ID: "test", Runtime: Runtime{"/bin/sh", []string{filepath.Join(bundle, "runtime")}}, Bundle: bundle, Dir: t.TempDir(), Log: filepath.Join(bundle, "log")}
	var err error
	r.Process, err = launcher.Follow(ctx, task, func(Status) {})
	r.must(err)
	t.Cleanup(func() {
		r.Kill()
		r.must(r.Wait(ctx))
		launcher.Close()
		cancel()
	})
	r.Launch()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) read(name string) string {
	text, _ := os.ReadFile(r.path(name))
	return string(text)
}

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	for ; !holds(); time.Sleep(5 * time.Millisecond) {
		if r.ctx.Err() != nil {
			r.t.Fatal("gave up waiting until", what)
		}
	}
}

func (r *rig) killSupervisor() {
	r.t.Helper()
	all := process.All()
	i := slices.IndexFunc(all, func(p process.Process) bool {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
		return p.Parent == os.Getpid() && strings.Contains(string(argv), "\x00"+r.Bundle+"\x00")
	})
	if i < 0 {
		r.t.Fatal("there is no supervisor")
	}
	r.must(syscall.Kill(all[i].PID, syscall.SIGKILL))
	r.until("another supervisor answers", func() bool { return !isAlive(all[i].PID) && r.Ping(r.ctx) == nil })
}

func isAlive(pid int) bool {
	p, ok := process.Describe(pid)
	return ok && !p.Dead
}

const untilEnd = "echo began; until [ -e end ]; do sleep 0.01; done; echo ended; exit 7"

func TestContainerRunsOnceWhereverItsSupervisorDies(t *testing.T) {
	for _, crash := range []string{"nowhere", "before create", "after create", "before start", "after start", "before delete", "after delete"} {
		t.Run(crash, func(t *testing.T) {
			r := newRig(t, untilEnd, crash)
			if strings.HasSuffix(crash, "create") {
				if err := r.AwaitStart(r.ctx); !errors.Is(err, ErrNotStarted) {
					t.Fatalf("the first start gave %v", err)
				}
				r.Launch()
			}
			r.must(r.AwaitStart(r.ctx))
			r.until("the container runs", func() bool { return strings.Contains(r.read("log"), "began") })
			r.must(os.WriteFile(r.path("end"), nil, 0o600))
			r.must(r.Wait(r.ctx))

			// Only a new kernel keeps the code of a process whose parent has died.
			exit := r.Status().Exit
			if lost := strings.HasSuffix(crash, "start") && exit.Reason == "Unknown"; exit.Code != 7 && !lost {
				t.Errorf("the exit is %+v", exit)
			}
			if runs := r.read("runs"); runs != "\n" || r.ReadStatus().Exit == nil {
				t.Errorf("it ran %d times, and its recorded status is %+v", len(runs), r.ReadStatus())
			}
		})
	}
}

func TestContainerThatDiesWithItsSupervisorHasExited(t *testing.T) {
	r := newRig(t, "until [ -e end ]; do sleep 0.01; done; kill -9 $(cut -d ' ' -f 4 /proc/$$/stat) $$", "")
	r.must(r.AwaitStart(r.ctx))
	r.must(os.WriteFile(r.path("end"), nil, 0o600))
	r.must(r.Wait(r.ctx))
	if exit := r.Status().Exit; exit == nil || exit.Code != 137 && exit.Code != 255 {
		t.Errorf("the exit is %+v", exit)
	}
}

func TestOutputIsLoggedOnceWheneverItsSupervisorDies(t *testing.T) {
	// One output has an unfinished line throughout, and the other is mostly in the middle of a write.
	const flood = `printf 'half a ' >&2; n=0; until [ -e end ]; do seq $((n+1)) $((n+5000)); n=$((n+5000)); done; echo line >&2; echo $n >last`
	r := newRig(t, flood, "")
	r.must(r.AwaitStart(r.ctx))
	size := func() int64 {
		info, _ := os.Stat(r.Log)
		return info.Size()
	}
	for range 8 {
		before := size()
		r.until("the log grows", func() bool { return size() > before })
		r.killSupervisor()
	}
	r.must(os.WriteFile(r.path("end"), nil, 0o600))
	r.must(r.Wait(r.ctx))

	count, others := 0, ""
	for line := range strings.Lines(r.read("log")) {
		_, record, _ := strings.Cut(line, " ")
		if !strings.HasPrefix(record, "stdout") {
			others += record
		} else if count++; record != fmt.Sprintln("stdout F", count) {
			t.Fatalf("line %d is %q", count, line)
		}
	}
	if last := r.read("last"); fmt.Sprintln(count) != last || others != "stderr F half a line\n" {
		t.Errorf("the log has %d of %q lines, and %q", count, last, others)
	}
}

func TestStopSignalIsSentOnceAcrossSupervisors(t *testing.T) {
	r := newRig(t, "trap 'echo >>signals' TERM; "+untilEnd, "")
	r.until("the container runs", func() bool { return strings.Contains(r.read("log"), "began") })
	r.must(r.AwaitStart(r.ctx))
	r.Signal(syscall.SIGTERM)
	r.until("it has the signal", func() bool { return r.read("signals") != "" })
	r.killSupervisor()
	r.until("the order has been repeated", func() bool { return r.ReopenLog(r.ctx) == nil })
	time.Sleep(100 * time.Millisecond)
	r.must(os.WriteFile(r.path("end"), nil, 0o600))
	r.must(r.Wait(r.ctx))
	if signals := r.read("signals"); signals != "\n" || !strings.Contains(r.read("log"), "ended") {
		t.Errorf("it got %d signals, and logged:\n%s", len(signals), r.read("log"))
	}
}

func TestRuntimeThatHangsIsKilledOnceItsClientHasLeft(t *testing.T) {
	r := newRig(t, untilEnd, "")
	r.must(r.AwaitStart(r.ctx))
	ctx, leave := context.WithCancel(r.ctx)
	ended := make(chan error, 1)
	go func() {
		_, err := r.Exec(ctx, specs.Process{}, backend.Streams{}, nil)
		ended <- err
	}()
	var pid int
	r.until("the runtime hangs", func() bool {
		_, err := fmt.Sscanln(r.read("hung"), &pid)
		return err == nil
	})
	leave()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("Exec gave %v", err)
	}
	r.until("the runtime has gone", func() bool { return !isAlive(pid) })
}

func TestLostTaskIsKilledOnlyIfItsProcessIsTheSame(t *testing.T) {
	r := newRig(t, untilEnd, "")
	r.must(r.AwaitStart(r.ctx))
	running := r.Status()
	for _, c := range []struct {
		ticks          uint64
		sameBoot, dies bool
	}{{running.Ticks, false, false}, {running.Ticks + 1, true, false}, {running.Ticks, true, true}} {
		task := Task{Bundle: t.TempDir(), Dir: t.TempDir()}
		r.must(task.writeStatus(Status{PID: running.PID, Ticks: c.ticks}))
		if exit := Lost(task, c.sameBoot).Status().Exit; exit.Code != 255 || running.IsAlive() == c.dies {
			t.Errorf("%+v: the exit is %+v, and alive is %v", c, exit, running.IsAlive())
		}
	}
}
