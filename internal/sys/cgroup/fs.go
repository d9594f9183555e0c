// Package cgroup keeps the control groups that hold pods, and measures them.
//
// [FS] reads and writes groups on either version of the kernel's interface, through
// opencontainers/cgroups.
// [Tree] arranges them as the kubelet does, directly or through systemd. The
// groups of containers, below those of pods, are the runtime's.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/wait"
)

// FS is the cgroup file system. A group is named by its path from the root,
// such as /kubepods/burstable.
type FS struct {
	// Make, if it is set, makes a version 2 group's directory in place of the library,
	// which makes them only below /sys/fs/cgroup.
	Make func(dir string) error

	mount   string
	unified bool
	// controllers are those that take limits and that the machine has.
	controllers []string
	// busy is held, by group, until the library's call has returned.
	busy wait.Locks[string]
}

// OpenFS looks at what is mounted on a directory, usually /sys/fs/cgroup.
func OpenFS(mount string) *FS {
	listed, err := os.ReadFile(filepath.Join(mount, "cgroup.controllers"))
	f := &FS{mount: mount, unified: err == nil}
	for _, name := range []string{"cpu", "memory", "pids", "hugetlb"} {
		if slices.Contains(strings.Fields(string(listed)), name) || !f.unified && exists(filepath.Join(mount, name)) {
			f.controllers = append(f.controllers, name)
		}
	}
	return f
}

// Unified reports whether the machine runs cgroup v2.
func (f *FS) Unified() bool { return f.unified }

// Has reports whether the controller cpu, memory, pids or hugetlb is there.
func (f *FS) Has(controller string) bool { return slices.Contains(f.controllers, controller) }

// LimitsSwap reports whether the kernel can limit a group's swap.
func (f *FS) LimitsSwap() bool {
	if !f.unified {
		return exists(f.path("memory", "/", "memory.memsw.limit_in_bytes"))
	}
	// The machine's root group has no such file.
	below, _ := filepath.Glob(filepath.Join(f.mount, "*", "memory.swap.max"))
	return len(below) > 0 || exists(filepath.Join(f.mount, "memory.swap.max"))
}

// Children returns the groups directly below a group, or none if it is absent.
func (f *FS) Children(group string) ([]string, error) {
	entries, err := os.ReadDir(f.path("cpu", group))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var children []string
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, filepath.Join(group, entry.Name()))
		}
	}
	return children, nil
}

// Exists reports whether there is such a group.
func (f *FS) Exists(group string) bool { return exists(f.path("cpu", group)) }

// Processes returns the processes in a group and the groups below it.
func (f *FS) Processes(group string) []int { return processesBelow(f.path("cpu", group)) }

// Kill kills the processes in a group and below it, and returns them. It does not wait.
func (f *FS) Kill(group string) []int {
	pids := f.Processes(group)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended meanwhile.
	}
	return pids
}

func processesIn(dir string) []int {
	var pids []int
	for field := range strings.FieldsSeq(readText(filepath.Join(dir, "cgroup.procs"))) {
		// Version 2 lists a process of another PID namespace as 0.
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func processesBelow(dir string) []int {
	var pids []int
	// A group that vanishes meanwhile has no processes.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			pids = append(pids, processesIn(path)...)
		}
		return nil
	})
	return pids
}

// exclusively calls change once no other change of the group is under way. The library
// takes no context and may wait for systemd, so the caller can leave before it returns.
func (f *FS) exclusively(ctx context.Context, group string, change func() error) error {
	unlock, err := f.busy.Lock(ctx, group)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		defer unlock()
		done <- change()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// remove removes a group from every hierarchy, and kills what is left in it.
func (f *FS) remove(ctx context.Context, group string) error {
	if !f.unified {
		hierarchies, err := os.ReadDir(f.mount)
		if err != nil {
			return err
		}
		for _, hierarchy := range hierarchies {
			if hierarchy.IsDir() && !slices.Contains(strings.Split(hierarchy.Name(), ","), "cpu") {
				if err := removeDir(ctx, f.path(hierarchy.Name(), group)); err != nil {
					return err
				}
			}
		}
	}
	// Last, because this is where an unfinished removal is found again.
	return removeDir(ctx, f.path("cpu", group))
}

func removeDir(ctx context.Context, dir string) error {
	const maxTries = 11 // About a second in all.
	tries := 0
	done, err := wait.Retry(ctx, backoff.Sequence{First: time.Millisecond, Max: time.Second}, func() (bool, error) {
		tries++
		err := os.RemoveAll(dir)
		if err == nil {
			return true, nil
		}
		if tries == maxTries {
			return true, fmt.Errorf("removing cgroup %s, which holds processes %v: %w", dir, processesBelow(dir), err)
		}
		for _, pid := range processesBelow(dir) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // If it fails, so does the removal.
		}
		return false, err
	})
	if !done {
		return ctx.Err()
	}
	return err
}

// Path returns the directory in which a controller keeps a group.
func (f *FS) Path(controller, group string) string { return f.path(controller, group) }

// path returns where a controller keeps a group, or a file of it.
func (f *FS) path(controller, group string, file ...string) string {
	if f.unified {
		controller = ""
	}
	return filepath.Join(f.mount, controller, group, filepath.Join(file...))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readText returns a file's content, or nothing if it cannot be read: which
// files a group has depends on the kernel.
func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
