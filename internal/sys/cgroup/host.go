package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// limitReserved limits the groups of the host's own daemons. They are the
// operator's, so they are not made, and what was not reserved is left as it is.
func (t *Tree) limitReserved(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(t.config.Reserved)) {
		group := path.Join("/", name)
		if t.config.Systemd {
			group = t.join(strings.Split(strings.TrimSuffix(path.Base(group), ".slice"), "-"))
		}
		if !t.fs.Exists(group) {
			return fmt.Errorf("the reserved cgroup %s does not exist", group)
		}
		limits := t.config.Reserved[name]
		limits.HugePages = t.hugePages(nil, 0)
		if err := t.set(ctx, group, limits, keepOthers); err != nil {
			return err
		}
	}
	return nil
}

// MoveUngrouped moves the processes of the root group into another, but for process 1
// and the kernel's threads. proc is where /proc is mounted.
func (f *FS) MoveUngrouped(group, proc string) error {
	var errs []error
	// On version 1 systemd may leave services in the root of the cpu hierarchy, but not of this one.
	for _, pid := range processesIn(f.path("devices", "/")) {
		_, err := os.Readlink(filepath.Join(proc, strconv.Itoa(pid), "exe"))
		if pid == 1 || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := f.Move(group, pid); err != nil && !errors.Is(err, syscall.ESRCH) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
