package host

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
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// actAsHelper makes the test binary play a part, if its first argument names one.
func actAsHelper() {
	if len(os.Args) < 2 {
		return
	}
	var err error
	switch os.Args[1] {
	case "daemon": // It leaves a process in a session of its own, and prints its PID.
		daemon := exec.Command("sleep", "600")
		daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err = daemon.Start(); err == nil {
			fmt.Println(daemon.Process.Pid)
			syscall.Exit(0)
		}
	case "agent": // It loses its binary, starts a container, and is killed with its group.
		var b *Backend
		if b, err = New(Options{RootDir: os.Args[2]}); err == nil {
			if err = errors.Join(os.Remove(os.Args[0]), launchOn(b, specOf(os.Args[3]))); err == nil {
				err = syscall.Kill(0, syscall.SIGKILL)
			}
		}
	default:
		return
	}
	panic(err)
}

func testBinary(t *testing.T) string {
	self, err := os.Executable()
	must(t, err)
	return self
}

func TestAContainerOutlivesAKilledAgentWhoseBinaryIsGone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	binary, gate := filepath.Join(dir, "agent"), filepath.Join(dir, "gate")
	must(t, exec.Command("cp", testBinary(t), binary).Run())
	agent := exec.Command(binary, "agent", dir, fmt.Sprintf(`echo $PPID; until test -e '%s'; do sleep 0.01; done; echo alone; exit 3`, gate))
	agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, err := agent.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the agent ended with %v: %s", err, out)
	}

	r := newRig(t, Options{RootDir: dir}, specOf(""))
	supervisorPID := r.printedPIDs()[0]
	if state := r.stateOf(r.container()).State; state != backend.Running {
		t.Errorf("the container is %s", state)
	}
	r.restart(func() {
		must(t, os.WriteFile(gate, nil, 0o600))
		eventually(t, "the supervisor ends", func() bool { return !isAlive(supervisorPID) })
	})
	r.awaitExit(3)
	if !strings.HasSuffix(r.output(), "alone\n") {
		t.Errorf("the log is %q", r.output())
	}
}

func TestChildrenDieWithTheirContainer(t *testing.T) {
	r := running(t, fmt.Sprintf(`trap 'exit 0' TERM; daemon=$('%s' daemon); (trap '' TERM; exec env -i sleep 600) & echo $! $daemon; wait`, testBinary(t)))
	pids := r.printedPIDs()
	// The command returns although its child holds the output open.
	result, err := r.Command(t.Context(), r.spec.Key, []string{"sh", "-c", "sleep 600 & echo $!"}, 0)
	must(t, err)
	pids = append(pids, parsePIDs(t, string(result.Output))...)
	if slices.ContainsFunc(pids, func(pid int) bool { return !isAlive(pid) }) {
		t.Fatalf("one of %v ended early", pids)
	}
	_, err = r.StopContainer(t.Context(), r.spec.Key, time.Now().Add(time.Hour))
	if err != nil || slices.ContainsFunc(pids, isAlive) {
		t.Errorf("one of %v outlived the stop: %v", pids, err)
	}
}

// kubernetes#110070
func TestAnAbandonedCommandLeavesNoChild(t *testing.T) {
	r := running(t, "sleep 600")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, err := r.Command(ctx, r.spec.Key, []string{"sh", "-c", "sleep 600 & echo $$ $! >new; mv new pids; wait"}, time.Hour)
		done <- err
	}()
	var text []byte
	eventually(t, "the command has forked", func() bool {
		text, _ = os.ReadFile(r.container().path("root/pids"))
		return text != nil
	})
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	eventually(t, "its processes end", func() bool { return !slices.ContainsFunc(parsePIDs(t, string(text)), isAlive) })
}

func TestAKilledSupervisorLeavesNoProcessAndNoSuccess(t *testing.T) {
	for _, watched := range []bool{true, false} {
		t.Run(fmt.Sprint("watched=", watched), func(t *testing.T) {
			r := running(t, `sleep 600 & marked=$!; env -i sleep 600 & echo $PPID $$ $marked $!; wait`)
			pids := r.printedPIDs()
			kill := func() {
				must(t, syscall.Kill(pids[0], syscall.SIGKILL))
				eventually(t, "the supervisor ends", func() bool { return !isAlive(pids[0]) })
			}
			if watched {
				kill()
			} else {
				r.restart(kill)
			}
			r.awaitExit(lostCode)
			if slices.ContainsFunc(pids, isAlive) {
				t.Errorf("one of %v is alive", pids)
			}
			r.restart(func() {})
			must(t, launchOn(r.Backend, r.spec))
			r.awaitExit(lostCode)
		})
	}
}

func TestAReusedPIDIsNeverSignalled(t *testing.T) {
	r := running(t, "echo $PPID")
	r.awaitExit(0)
	supervisorPID := r.printedPIDs()[0]
	unrelated := exec.Command("sleep", "600")
	unrelated.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, unrelated.Start())

	// The record says that the container runs, under a number that is now another process's.
	r.restart(func() {
		eventually(t, "the supervisor ends", func() bool { return !isAlive(supervisorPID) })
		must(t, r.container().dir.WriteStatus(supervisor.Status{Session: unrelated.Process.Pid, StartedAt: time.Now()}))
	})
	r.awaitExit(lostCode)
	must(t, r.RemoveSandbox(t.Context(), r.spec.Sandbox.Key))

	must(t, unrelated.Process.Signal(syscall.SIGTERM))
	if err := unrelated.Wait(); err.Error() != "signal: terminated" {
		t.Errorf("the other process ended by %v", err)
	}
}

func TestTheStopSignalComesOnceAndItsDeadlineNeedsNoAgent(t *testing.T) {
	t.Parallel()
	spec := specOf(`trap 'echo signalled' USR1; echo $$; sleep 600 & while :; do wait; done`)
	spec.Container.Lifecycle = &v1.Lifecycle{StopSignal: new(v1.SIGUSR1)}
	r := newRig(t, Options{}, spec)
	must(t, launchOn(r.Backend, spec))
	pid := r.printedPIDs()[0]

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, _ = r.StopContainer(cancelled, spec.Key, time.Now().Add(time.Hour))
	eventually(t, "the signal arrives", func() bool { return strings.Contains(r.output(), "signalled") })
	_, _ = r.StopContainer(cancelled, spec.Key, time.Now().Add(200*time.Millisecond))
	r.restart(func() { eventually(t, "the deadline kills", func() bool { return !isAlive(pid) }) })
	r.awaitExit(137)
	if strings.Count(r.output(), "signalled") != 1 {
		t.Errorf("the log is %q", r.output())
	}
}

func TestARebootStopsSandboxes(t *testing.T) {
	r := newRig(t, Options{}, specOf(""))
	r.bootID = "an earlier boot"
	_, err := r.RunSandbox(t.Context(), r.spec.Sandbox)
	must(t, err)
	r.restart(func() {})
	if s, err := r.RunSandbox(t.Context(), r.spec.Sandbox); err != nil || s.Ready {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAPodWhoseFilesAreGoneStillStops(t *testing.T) {
	r := running(t, "trap 'exit 4' TERM; echo $$; sleep 600 & wait")
	r.printedPIDs()
	// One rename, since the supervisor may still be writing.
	must(t, os.Rename(r.podsDir(), filepath.Join(r.opts.RootDir, "lost")))
	if c, err := r.StopContainer(t.Context(), r.spec.Key, time.Now().Add(time.Hour)); err != nil || c.Exit.Code != 4 {
		t.Errorf("got %+v, %v", c.Exit, err)
	}
}

func TestProcessesOfADeletedDirectoryAreStoppedBeforeAnyStarts(t *testing.T) {
	stopped := filepath.Join(t.TempDir(), "stopped")
	r := running(t, "trap 'touch "+stopped+"; exit' TERM; sleep 600 & echo $$ $!; wait")
	other := newRig(t, Options{}, specOf("echo $$; exec sleep 600"))
	must(t, launchOn(other.Backend, other.spec))
	pids, neighbour := r.printedPIDs(), other.printedPIDs()[0]
	r.restart(func() { must(t, os.RemoveAll(r.opts.RootDir)) })
	if _, err := os.Stat(stopped); err != nil || isAlive(pids[0]) || isAlive(pids[1]) || !isAlive(neighbour) {
		t.Errorf("alive: %t and %t, the neighbour: %t; the stop signal: %v", isAlive(pids[0]), isAlive(pids[1]), isAlive(neighbour), err)
	}
}

func TestDamagedRecordsHideNoProcess(t *testing.T) {
	r := running(t, "echo $$; exec sleep 600")
	pid, c := r.printedPIDs()[0], r.container()
	r.restart(func() {
		for _, path := range []string{filepath.Join(c.pod.dir, podFile), c.path(containerFile), c.path("status.json")} {
			must(t, os.WriteFile(path, []byte("{"), 0o600))
		}
	})
	pods, err := r.List(t.Context())
	if err != nil || len(pods) != 1 || len(pods[0].Sandboxes) != 1 || len(pods[0].Containers) != 1 {
		t.Fatalf("got %+v, %v", pods, err)
	}
	if !pods[0].Sandboxes[0].Ready {
		t.Error("the sandbox of a running process counts as stopped")
	}
	if err := r.StopSandbox(t.Context(), r.spec.Sandbox.Key); err != nil || isAlive(pid) {
		t.Errorf("the process outlived its sandbox: %v", err)
	}
}

func TestALostStatusNeverMeansNotStarted(t *testing.T) {
	r := running(t, "echo $PPID")
	r.awaitExit(0)
	supervisorPID := r.printedPIDs()[0]
	r.restart(func() {
		eventually(t, "the supervisor ends", func() bool { return !isAlive(supervisorPID) })
		must(t, os.Remove(r.container().path("status.json")))
	})
	must(t, launchOn(r.Backend, r.spec))
	r.awaitExit(lostCode)
	if strings.Count(r.output(), "\n") != 1 {
		t.Errorf("the log is %q", r.output())
	}
}

func TestACreatedContainerWhoseSupervisorIsLostIsCreatedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{}, specOf("exit 5"))
	r.create()
	must(t, r.endSupervisor(t.Context(), r.container(), 0))
	r.restart(func() {})
	must(t, launchOn(r.Backend, r.spec))
	r.awaitExit(5)
}

func TestAStoppedSandboxLeavesNoWaitingSupervisor(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{}, specOf("exit 5"))
	r.create()
	r.restart(func() {})
	must(t, r.StopSandbox(t.Context(), r.spec.Sandbox.Key))
	eventually(t, "the supervisor's socket closes", func() bool {
		client, err := supervisor.Connect(r.container().dir)
		if err == nil {
			must(t, client.Close())
		}
		return errors.Is(err, supervisor.ErrGone)
	})
	_, err := r.StartContainer(t.Context(), r.spec.Key)
	must(t, err)
	r.awaitExit(supervisor.StartErrorCode)
}
