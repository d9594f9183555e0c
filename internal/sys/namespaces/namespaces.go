//go:build linux

// Package namespaces makes, pins and enters Linux namespaces from a Go program.
package namespaces

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// OnOwnThread calls do on a thread that then ends, so do may change its namespaces. Without root it
// could not return to the host's. That is never the main thread, whose namespaces /proc/self shows.
func OnOwnThread(do func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- do()
			return
		}
		defer runtime.UnlockOSThread()
		done <- OnOwnThread(do)
	}()
	return <-done
}

// Enter moves the calling thread into a namespace of the kind that a clone flag names.
func Enter(path string, flag int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("setns", unix.Setns(int(file.Fd()), flag))
}

// Pin keeps a namespace alive at a new path, with no process in it.
func Pin(namespace, target string) error {
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount(namespace, target, "", unix.MS_BIND, ""); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// IsPinned tells a pinned namespace from the empty file that a reboot leaves of it.
func IsPinned(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC
}

// WithUsers makes a user namespace, and in it those that the clone flags name. It calls use with
// the directory in /proc of a process that has them. Being traced, that stops before it runs any code.
func WithUsers(uids, gids []specs.LinuxIDMapping, flags int, use func(process string) error) error {
	runtime.LockOSThread() // The tracer is a thread.
	defer runtime.UnlockOSThread()
	process, err := os.StartProcess("/proc/self/exe", []string{"keelet-userns"}, &os.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | uintptr(flags), UidMappings: convert(uids), GidMappings: convert(gids),
		GidMappingsEnableSetgroups: true, Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return fmt.Errorf("making a user namespace: %w", err)
	}
	defer end(process)
	return use(fmt.Sprint("/proc/", process.Pid))
}

func end(traced *os.Process) {
	_ = traced.Kill() // It fails only if the process has gone.
	// A tracer is told of the stop too.
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(traced.Pid, &status, 0, nil); !errors.Is(err, unix.EINTR) && (err != nil || !status.Stopped()) {
			break
		}
	}
	_ = traced.Release()
}

func convert(mappings []specs.LinuxIDMapping) (converted []syscall.SysProcIDMap) {
	for _, m := range mappings {
		converted = append(converted, syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)})
	}
	return converted
}
