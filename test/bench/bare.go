package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/test/lab"
)

// bare is the contestant that only calls crun. Its containers have namespaces and a cgroup, but
// no network device, writable layer or log.
type bare struct{ dir string }

const bareSpec = `{"ociVersion": "1.0.2", "root": {"path": %q, "readonly": true},
  "process": {"args": %s, "cwd": "/", "env": ["PATH=/bin"], "user": {"uid": 0, "gid": 0}},
  "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}],
  "linux": {"cgroupsPath": %q,
    "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}, {"type": "network"}]}}`

func newBare() (*bare, error) {
	b := &bare{dir: "/run/bare"}
	bin := filepath.Join(b.dir, "rootfs", "bin")
	busybox, err := os.ReadFile("/bin/busybox")
	return b, errors.Join(err,
		os.MkdirAll(bin, 0o755), os.Mkdir(bin+"/../proc", 0o755), os.Mkdir(bin+"/../dev", 0o755),
		os.WriteFile(filepath.Join(bin, "sh"), busybox, 0o755), os.Symlink("sh", filepath.Join(bin, "sleep")))
}

func (*bare) name() string                 { return bareName }
func (*bare) node() *lab.Node              { return new(lab.Node) }
func (*bare) settle(context.Context) error { return nil }

func (b *bare) bundle(name string) string { return filepath.Join(b.dir, "bundles", name) }

// crun gives it no pipe for its output, which the container would keep open.
func (b *bare) crun(ctx context.Context, name string, args ...string) error {
	log := filepath.Join(b.bundle(name), "log")
	cmd := exec.CommandContext(ctx, "crun", append([]string{"--root", filepath.Join(b.dir, "state"), "--log", log}, args...)...)
	cmd.Dir = b.bundle(name)
	if err := cmd.Run(); err != nil {
		said, _ := os.ReadFile(log) // It may have said nothing.
		return fmt.Errorf("crun %s: %w: %s", args[0], err, said)
	}
	return nil
}

func (b *bare) start(ctx context.Context, name string) (time.Time, error) {
	args, err := json.Marshal(workload())
	spec := fmt.Appendf(nil, bareSpec, filepath.Join(b.dir, "rootfs"), args, "/bare/"+name)
	if err := errors.Join(err, os.MkdirAll(b.bundle(name), 0o755), os.WriteFile(filepath.Join(b.bundle(name), "config.json"), spec, 0o600)); err != nil {
		return time.Time{}, err
	}
	if err := b.crun(ctx, name, "create", "--pid-file", "pid", name); err != nil {
		return time.Time{}, err
	}
	err = b.crun(ctx, name, "start", name)
	return time.Now(), err
}

func (b *bare) remove(ctx context.Context, name string) (time.Time, error) {
	text, err := os.ReadFile(filepath.Join(b.bundle(name), "pid"))
	if err != nil {
		return time.Time{}, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return time.Time{}, err
	}
	if err := terminate(pid); err != nil {
		return time.Time{}, err
	}
	err = b.crun(ctx, name, "delete", name)
	return time.Now(), errors.Join(err, os.RemoveAll(b.bundle(name)))
}

// terminate repeats its signal, which a first process ignores until it has set a handler.
func terminate(pid int) error {
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(handle)
	for range 60 {
		if err := unix.PidfdSendSignal(handle, unix.SIGTERM, nil, 0); errors.Is(err, unix.ESRCH) {
			return nil
		}
		if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, 1000); ended > 0 {
			return nil
		}
	}
	return fmt.Errorf("process %d does not exit", pid)
}
