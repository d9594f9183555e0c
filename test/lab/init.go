package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// runInit is process 1 of the lab. It sets up the namespaces, runs the program
// once more and reaps orphans, which a process that uses os/exec could not do.
// When it returns the kernel kills everything else.
func runInit(dir string) error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a new lab", stageVariable)
	}
	// Only this thread enters the cgroup namespace, so it must be the one to fork.
	runtime.LockOSThread()
	for _, step := range []func(string) error{mountFilesystems, enterCgroups, shadowSysctls, raiseNetwork} {
		if err := step(dir); err != nil {
			return err
		}
	}
	// Mount propagation into containers needs shared mounts. They have no peers outside.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return err
	}
	cmd, err := self(context.Background(), stageInside)
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return fmt.Errorf("wait: %w", err)
		case pid == cmd.Process.Pid && status.Signaled():
			return fmt.Errorf("ended by signal: %v", status.Signal())
		case pid == cmd.Process.Pid:
			return ExitCode(status.ExitStatus())
		}
	}
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// mountFilesystems hides the places where runtimes and agents keep their state.
func mountFilesystems(dir string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := errors.Join(mount("proc", "/proc", "proc", 0, ""), mount("tmpfs", "/run", "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	for _, target := range []string{"/var/lib", "/var/log"} {
		source := filepath.Join(dir, target)
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

// shadowSysctls gives the kubelet copies of the machine-wide settings that it writes.
func shadowSysctls(dir string) error {
	// A pod with its own users may mount /proc only if some mount of it hides nothing.
	const whole = "/run/whole-proc"
	if err := errors.Join(os.Mkdir(whole, 0o700), mount("proc", whole, "proc", 0, "")); err != nil {
		return err
	}
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		setting, shadow := filepath.Join("/proc/sys", name), filepath.Join(dir, "sysctl", name)
		value, err := os.ReadFile(setting)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := writeFile(shadow, value); err != nil {
			return err
		}
		if err := mount(shadow, setting, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

// raiseNetwork puts HostIP on a bridge, since not every kernel has dummy devices.
func raiseNetwork(string) error {
	if err := unix.Sethostname([]byte(standardNode)); err != nil {
		return err
	}
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(`link set lo up
link add host0 type bridge
addr add ` + HostIP + `/24 dev host0
link set host0 up
`)
	return run(cmd)
}
