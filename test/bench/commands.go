package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/test/lab"
)

// podmanPackages are the helpers that conda-forge's podman lacks.
func podmanPackages() []string { return []string{"aardvark-dns", "catatonit"} }

func findPodman(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("the measure run needs podman 5; docs/develop/performance.md says how to get it: %w", err)
	}
	if filepath.Base(path) != podmanName {
		return "", fmt.Errorf("-podman: %s is not named podman", path)
	}
	return filepath.Abs(path)
}

// podmanConfig has podman use the programs that were installed with it, and no systemd.
const podmanConfig = `[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
conmon_path = ["PREFIX/bin/conmon"]
runtimes.crun = ["PREFIX/bin/crun"]
helper_binaries_dir = ["PREFIX/lib/podman", "PREFIX/libexec/podman", "PREFIX/bin", "/usr/lib/podman", "/usr/bin"]
`

// commandPod writes to a FIFO once it runs, which ends the time of either program.
const commandPod = `apiVersion: v1
kind: Pod
metadata: {name: bench}
spec:
  containers:
  - name: app
    image: %s
    command: [sh, -c, "trap 'exit 0' TERM; echo >/host/started; sleep 86400 & wait"]
    volumeMounts: [{name: host, mountPath: /host}]
  volumes: [{name: host, hostPath: {path: %s}}]
`

// desk is a machine on which root or an ordinary user has keelet and podman, with the same crun.
type desk struct {
	*lab.Workstation
	root   bool
	prefix string
}

func (d *desk) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := d.Command(ctx, program, args...)
	if d.root {
		cmd = d.RootCommand(ctx, program, args...)
	}
	cmd.Env[0] = strings.Replace(cmd.Env[0], ":", ":"+filepath.Join(d.prefix, "bin")+":", 1)
	cmd.Env = append(cmd.Env, "CONTAINERS_CONF=/etc/containers/containers.conf")
	return cmd
}

func (d *desk) do(ctx context.Context, program string, args ...string) error {
	cmd := d.command(ctx, program, args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, out)
	}
	return nil
}

func (d *desk) fifo() string { return filepath.Join(d.Home, "shared", "started") }

func (d *desk) setUp(ctx context.Context) error {
	archive, err := lab.BaseImageArchive()
	shared, settings := filepath.Dir(d.fifo()), d.Path("/etc/containers")
	if err := errors.Join(err,
		os.MkdirAll(shared, 0o755), unix.Mkfifo(d.fifo(), 0o600), os.Chmod(d.fifo(), 0o666), os.MkdirAll(settings, 0o755),
		os.WriteFile(filepath.Join(settings, "containers.conf"), []byte(strings.ReplaceAll(podmanConfig, "PREFIX", d.prefix)), 0o644),
		os.WriteFile(filepath.Join(settings, "policy.json"), []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`), 0o644),
		os.WriteFile(filepath.Join(d.Home, "images.tar"), archive, 0o644),
		os.WriteFile(filepath.Join(d.Home, "pod.yaml"), fmt.Appendf(nil, commandPod, lab.BusyboxImage, shared), 0o644),
	); err != nil {
		return err
	}
	return errors.Join(d.do(ctx, keeletName, "images", "load", "images.tar"), d.do(ctx, podmanName, "load", "--input=images.tar"))
}

// cycle starts the pod with a program and stops it, and returns how long each took.
func (d *desk) cycle(ctx context.Context, program string) (up, down time.Duration, _ error) {
	started, err := os.OpenFile(d.fifo(), os.O_RDWR, 0)
	if err != nil {
		return 0, 0, err
	}
	defer started.Close()
	args := []string{"run", "--backend=oci", "pod.yaml"}
	if program == podmanName {
		args = []string{"kube", "play", "pod.yaml"}
	}
	p := d.Process(filepath.Base(filepath.Dir(d.Home))+"-"+program, d.command(ctx, program, args...))
	began := time.Now()
	if err := errors.Join(p.Start(), started.SetReadDeadline(began.Add(time.Minute))); err != nil {
		return 0, 0, err
	}
	if _, err := started.Read(make([]byte, 1)); err != nil {
		return 0, 0, fmt.Errorf("the container has not started: %w\n%s", err, p.Tail(20))
	}
	up = time.Since(began)

	time.Sleep(500*time.Millisecond + rand.N(200*time.Millisecond))
	if program == podmanName {
		if code, err := p.Wait(time.Minute); code != 0 || err != nil {
			return 0, 0, errors.Join(fmt.Errorf("kube play has failed:\n%s", p.Tail(20)), err)
		}
	} else if !p.Running() {
		return 0, 0, fmt.Errorf("it has exited:\n%s", p.Tail(20))
	}
	began = time.Now()
	if program == podmanName {
		err = d.do(ctx, program, "kube", "down", "pod.yaml")
	} else {
		err = p.Stop(syscall.SIGINT)
	}
	return up, time.Since(began), err
}

// measureCommands compares keelet run with podman kube play.
func (r *run) measureCommands(ctx context.Context) error {
	for _, who := range []string{"as root", "without root"} {
		station, err := r.agents[1].lab.AddWorkstation(ctx, keeletName)
		if err != nil {
			return err
		}
		d := &desk{Workstation: station, root: who == "as root", prefix: filepath.Dir(filepath.Dir(r.podman))}
		if err := errors.Join(r.measureDesk(ctx, d, who), d.Close()); err != nil {
			return fmt.Errorf("%s: %w", who, err)
		}
	}
	return nil
}

func (r *run) measureDesk(ctx context.Context, d *desk, who string) error {
	if err := d.setUp(ctx); err != nil {
		return err
	}
	programs := []string{keeletName, podmanName}
	// The first round is not counted. It makes podman's network, and fills the caches.
	for round := range 1 + max(r.rounds/3, 1) {
		for _, i := range rand.Perm(len(programs)) {
			up, down, err := d.cycle(ctx, programs[i])
			if err != nil {
				return fmt.Errorf("%s: %w", programs[i], err)
			}
			if round > 0 {
				r.results.addDuration("Command to a running container, "+who+", ms", programs[i], up)
				r.results.addDuration("Stopping it, "+who+", ms", programs[i], down)
			}
			time.Sleep(100*time.Millisecond + rand.N(200*time.Millisecond))
		}
	}
	return nil
}
