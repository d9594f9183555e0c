package host

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/backendtest"
	"github.com/keelet/keelet/internal/sys/process"
)

func TestMain(m *testing.M) {
	Supervise()
	actAsHelper()
	goleak.VerifyTestMain(m)
}

func TestContract(t *testing.T) {
	backendtest.Run(t, backendtest.Config{
		Image: "unused", RootEnv: rootEnv,
		Setup: func(t *testing.T) func() backend.Backend {
			t.Parallel()
			// This is too long for a socket's address, and awkward for a shell or a glob.
			dir := filepath.Join(t.TempDir(), strings.Repeat("a [b] ", 20))
			return func() backend.Backend {
				b, err := New(Options{RootDir: dir})
				must(t, err)
				return b
			}
		},
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// specOf describes a pod with one container, which runs a script.
func specOf(script string) backend.ContainerSpec {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "uid", Namespace: "default", Name: "pod"},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Command: []string{"sh", "-c", script}}}},
	}
	ref := backend.RefOf(pod)
	return backend.ContainerSpec{
		Key:       backend.ContainerKey{Pod: ref, Name: "main"},
		Sandbox:   backend.SandboxSpec{Key: backend.SandboxKey{Pod: ref}, Pod: pod},
		Container: &pod.Spec.Containers[0],
	}
}

// rig is a backend with one container.
type rig struct {
	*Backend
	t    *testing.T
	spec backend.ContainerSpec
}

func newRig(t *testing.T, opts Options, spec backend.ContainerSpec) *rig {
	if opts.RootDir == "" {
		opts.RootDir = t.TempDir()
	}
	b, err := New(opts)
	must(t, err)
	r := &rig{b, t, spec}
	t.Cleanup(func() { must(t, errors.Join(r.RemoveSandbox(r.lifetime, spec.Sandbox.Key), r.Close())) })
	return r
}

func running(t *testing.T, script string) *rig {
	t.Parallel()
	r := newRig(t, Options{}, specOf(script))
	must(t, launchOn(r.Backend, r.spec))
	return r
}

func launchOn(b *Backend, spec backend.ContainerSpec) error {
	if _, err := b.RunSandbox(b.lifetime, spec.Sandbox); err != nil {
		return err
	}
	if _, err := b.CreateContainer(b.lifetime, spec); err != nil {
		return err
	}
	_, err := b.StartContainer(b.lifetime, spec.Key)
	return err
}

func (r *rig) create() {
	_, err := r.RunSandbox(r.t.Context(), r.spec.Sandbox)
	must(r.t, err)
	_, err = r.CreateContainer(r.t.Context(), r.spec)
	must(r.t, err)
}

// restart opens the directory anew, after something has happened with no agent there.
func (r *rig) restart(meanwhile func()) {
	must(r.t, r.Close())
	meanwhile()
	var err error
	r.Backend, err = New(r.opts)
	must(r.t, err)
}

func (r *rig) container() *container {
	c, err := r.find(r.spec.Key)
	must(r.t, err)
	return c
}

func (r *rig) output() string {
	var out strings.Builder
	must(r.t, r.Logs(r.t.Context(), r.spec.Key, backend.LogOptions{}, &out, &out))
	return out.String()
}

// printedPIDs waits for the container's first line, which is a list of PIDs.
func (r *rig) printedPIDs() []int {
	eventually(r.t, "the container prints a line", func() bool { return strings.Contains(r.output(), "\n") })
	return parsePIDs(r.t, r.output())
}

func parsePIDs(t *testing.T, text string) (pids []int) {
	line, _, _ := strings.Cut(text, "\n")
	for word := range strings.SplitSeq(line, " ") {
		pid, err := strconv.Atoi(word)
		must(t, err)
		pids = append(pids, pid)
	}
	return pids
}

func isAlive(pid int) bool {
	p, ok := process.Describe(pid)
	return ok && !p.Dead
}

func (r *rig) awaitExit(code int32) {
	r.t.Helper()
	c := r.container()
	eventually(r.t, "the container exits", func() bool { return r.stateOf(c).Exit != nil })
	exit := *r.stateOf(c).Exit
	if exit.Code != code {
		r.t.Fatalf("the exit is %+v, want code %d; output: %s", exit, code, r.output())
	}
}

func TestEnvironmentAndPaths(t *testing.T) {
	t.Setenv("AGENTS_SECRET", "leaked")
	data, elsewhere := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(data, "run"), []byte("#!/bin/sh\n"+
		`test "$1" = "$KEELET_ROOT/data" && test "$V" = "$1" && test -n "$PATH" && test -z "$AGENTS_SECRET" && pwd -P`), 0o700))
	for workingDir, want := range map[string]string{"": "/main/0/root", "rel": "/root/rel", "/data": data, elsewhere: elsewhere} {
		spec := specOf("")
		spec.Container.Command, spec.Container.WorkingDir = []string{"/data/run", "$(KEELET_ROOT)/data"}, workingDir
		spec.Container.VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
		spec.Env = []backend.EnvVar{{Name: "V", Value: "$(KEELET_ROOT)/data"}}
		volume := v1.Volume{Name: "data", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: data}}}
		spec.Sandbox.Pod.Spec.Volumes, spec.Volumes = []v1.Volume{volume}, map[string]*v1.Volume{"data": &volume}

		r := newRig(t, Options{}, spec)
		must(t, launchOn(r.Backend, spec))
		r.awaitExit(0)
		if !strings.HasSuffix(r.output(), want+"\n") {
			t.Errorf("workingDir %q: ran in %q, want %s", workingDir, r.output(), want)
		}
		// The next round needs the host path's file to have outlived this pod.
		must(t, errors.Join(r.RemoveSandbox(t.Context(), spec.Sandbox.Key), r.ReleasePod(t.Context(), spec.Key.Pod), r.RemovePod(t.Context(), spec.Key.Pod)))
	}
}

func TestLogsRotate(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{LogMaxSize: 1000, LogMaxFiles: 3}, specOf(`yes | head -n 100000; printf last`))
	must(t, launchOn(r.Backend, r.spec))
	r.awaitExit(0)
	files, _ := filepath.Glob(r.container().dir.LogFile() + "*")
	if len(files) != 3 || !strings.HasSuffix(r.output(), "last") {
		t.Errorf("got files %v and the output %q", files, r.output())
	}
}

func TestTerminal(t *testing.T) {
	r := running(t, "sleep 600")
	sizes := make(chan backend.TerminalSize, 1)
	sizes <- backend.TerminalSize{Width: 100, Height: 40}
	stdin, typing := io.Pipe()
	screen, stdout := io.Pipe()
	defer typing.Close()
	result := make(chan int32)
	go func() {
		script := `stty size; until test "$(stty size)" = "20 50"; do sleep 0.01; done; trap 'exit 5' INT; echo resized; while :; do sleep 0.01; done`
		code, err := r.Exec(t.Context(), r.spec.Key, []string{"sh", "-c", script}, backend.Streams{Stdin: stdin, Stdout: stdout, TTY: true, Resize: sizes})
		stdout.CloseWithError(err)
		result <- code
	}()
	expect := func(want string) {
		got := make([]byte, len(want))
		if _, err := io.ReadFull(screen, got); string(got) != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	expect("40 100\r\n")
	sizes <- backend.TerminalSize{Width: 50, Height: 20}
	expect("resized\r\n")
	_, err := typing.Write([]byte{'C' & 0x1f})
	must(t, err)
	if _, err := io.ReadAll(screen); err != nil || <-result != 5 {
		t.Errorf("Ctrl-C did not reach the command: %v", err)
	}
}

func TestADirectoryHasOneBackend(t *testing.T) {
	r := newRig(t, Options{}, specOf(""))
	if _, err := New(r.opts); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("got %v", err)
	}
}

func TestNamesCannotLeaveTheDirectory(t *testing.T) {
	r := newRig(t, Options{}, specOf(""))
	for _, name := range []string{"", ".", "..", "../x", "a/b"} {
		spec := specOf("")
		_, err := r.RunSandbox(t.Context(), spec.Sandbox)
		must(t, err)
		spec.Key.Name = name
		_, badContainer := r.CreateContainer(t.Context(), spec)
		badVolume := r.SetVolume(t.Context(), backend.VolumeSpec{Pod: spec.Sandbox.Pod, Volume: &v1.Volume{Name: name}})
		spec.Sandbox.Key.Pod.UID = types.UID(name)
		_, badPod := r.RunSandbox(t.Context(), spec.Sandbox)
		for _, err := range []error{badContainer, badVolume, badPod} {
			if !errors.Is(err, backend.ErrPermanent) {
				t.Errorf("%q gave %v", name, err)
			}
		}
	}
}

// BenchmarkRun compares a container's whole life with running its command bare.
func BenchmarkRun(b *testing.B) {
	spec := specOf("")
	b.Run("bare", func(b *testing.B) {
		for b.Loop() {
			must(b, exec.Command("sh", "-c", "").Run())
		}
	})
	b.Run("container", func(b *testing.B) {
		host, err := New(Options{RootDir: b.TempDir()})
		must(b, err)
		defer host.Close()
		for b.Loop() {
			must(b, errors.Join(launchOn(host, spec), host.RemoveSandbox(b.Context(), spec.Sandbox.Key)))
		}
	})
}
