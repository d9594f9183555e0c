package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const dirPattern = "keelet-lab.*"

// runOutside prepares a lab, runs the program again as its init process, and
// removes everything once that has ended.
func runOutside(opts Options) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("namespaces, cgroups and containerd need root")
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer stop()
	sweep()

	dir, err := os.MkdirTemp("", dirPattern)
	if err != nil {
		return err
	}
	inUse, err := lock(dir, unix.LOCK_EX)
	if err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	defer inUse.Close()
	defer func() {
		if failure := errors.Join(keepLogs(dir, opts.Logs), remove(dir)); failure != nil {
			err = failure
		}
	}()
	if err := makeCgroups(dir); err != nil {
		return err
	}
	if err := provide(ctx, opts, dir); err != nil {
		return err
	}

	// The kernel sends the parent-death signal when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd, err := self(ctx, stageInit)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, dirVariable+"="+dir, "KUBECONFIG="+adminKubeconfig(dir),
		"KUBECACHEDIR="+filepath.Join(dir, "kubectl"), "NO_PROXY=*",
		"PATH="+filepath.Join(dir, "bin")+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Pdeathsig:  unix.SIGKILL,
	}
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return ExitCode(max(exit.ExitCode(), 1))
	}
	return err
}

// self returns a command that runs this program again, at the given stage.
func self(ctx context.Context, stage string) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	return cmd, nil
}

// lock takes a flock on a directory. Closing the file releases it.
func lock(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), f.Close())
	}
	return f, nil
}

// sweep removes the remains of labs that were killed before they could.
func sweep() {
	// A lab writes its list of cgroups only once it holds its lock.
	lists, _ := filepath.Glob(filepath.Join(os.TempDir(), dirPattern, cgroupList))
	for _, list := range lists {
		dir := filepath.Dir(list)
		var owner unix.Stat_t
		if unix.Lstat(dir, &owner) != nil || owner.Uid != 0 {
			continue
		}
		if held, err := lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if err := errors.Join(remove(dir), held.Close()); err != nil {
				fmt.Fprintln(os.Stderr, "lab: remains of an earlier lab:", err)
			}
		}
	}
}

// remove needs no unmounting: the lab's mounts went with its namespace.
func remove(dir string) error {
	if err := removeCgroups(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func keepLogs(dir, to string) error {
	if to == "" {
		return nil
	}
	logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
	for _, log := range logs {
		text, err := os.ReadFile(log)
		if err != nil {
			return err
		}
		if err := writeFile(filepath.Join(to, filepath.Base(log)), text); err != nil {
			return err
		}
	}
	return nil
}
