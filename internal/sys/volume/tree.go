package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// What an fsGroup adds to a file's mode.
const (
	readOnlyAccess  = 0o440
	readWriteAccess = 0o660
	directoryAccess = 0o110 | unix.S_ISGID
)

// ErrIncomplete says that [GiveToGroup] had to leave some entries as they were.
var ErrIncomplete = errors.New("not every file could be given to the group")

// GiveToGroup makes a group the owner of dir and all below it, with permission to
// read and write. New files inherit the group. It follows no link and stays on
// dir's file system. dir itself comes last, so [HasGroup] means that all is done.
// It goes on past what it cannot change, and then fails with [ErrIncomplete].
func GiveToGroup(ctx context.Context, dir string, group int64) error {
	return new(walker).walk(ctx, dir, func(parent *os.File, name string, stat *unix.Stat_t) error {
		if err := unix.Fchownat(int(parent.Fd()), name, -1, int(group), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		mode := uint32(stat.Mode)&0o7777 | readWriteAccess //nolint:unconvert // Mode is narrower on macOS.
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFLNK:
			return nil
		case unix.S_IFDIR:
			mode |= directoryAccess
		}
		return chmodAt(parent, name, mode)
	})
}

// HasGroup reports whether dir itself is as [GiveToGroup] leaves it.
func HasGroup(dir string, group int64) bool {
	const access = readWriteAccess | directoryAccess
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && int64(stat.Gid) == group && stat.Mode&access == access
}

// maxWalkDepth bounds the descriptors and the memory that a pod's tree can tie up.
const maxWalkDepth = 256

type walker struct {
	top unix.Stat_t
	// skipped is the error of the first entry that was left out.
	skipped error
	visit   func(parent *os.File, name string, stat *unix.Stat_t) error
}

// walk visits a tree through descriptors, each directory after its entries.
func (w *walker) walk(ctx context.Context, path string, visit func(parent *os.File, name string, stat *unix.Stat_t) error) error {
	top, err := os.OpenFile(path, openDirFlags, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	w.visit = visit
	if err := unix.Fstat(int(top.Fd()), &w.top); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if err := w.entry(ctx, top, ".", 0); err != nil {
		return err
	}
	if w.skipped != nil {
		return fmt.Errorf("%w: %w", ErrIncomplete, w.skipped)
	}
	return nil
}

func (w *walker) entry(ctx context.Context, parent *os.File, name string, depth int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var stat unix.Stat_t
	err := unix.Fstatat(int(parent.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Dev == w.top.Dev {
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if err := w.entries(ctx, parent, name, depth); err != nil {
				return err
			}
		}
		err = w.visit(parent, name, &stat)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && w.skipped == nil {
		w.skipped = &fs.PathError{Op: "visit", Path: parent.Name() + "/" + name, Err: err}
	}
	return nil
}

func (w *walker) entries(ctx context.Context, parent *os.File, name string, depth int) error {
	if depth > maxWalkDepth {
		w.skipped = cmp.Or(w.skipped, fmt.Errorf("directories are nested more than %d deep", maxWalkDepth))
		return nil
	}
	dir, err := openDirAt(parent, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) {
		w.skipped = cmp.Or(w.skipped, err)
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return eachName(dir, func(name string) error { return w.entry(ctx, dir, name, depth+1) })
}

// IsFileSystemRoot reports whether dir is on another file system than its parent. It asks
// nothing of that file system's server, which may hang.
func IsFileSystemRoot(dir string) (bool, error) {
	self, selfErr := statAt(unix.AT_FDCWD, dir+"/")
	parent, parentErr := statAt(unix.AT_FDCWD, dir+"/..")
	if err := cmp.Or(selfErr, parentErr); err != nil {
		return false, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	return self.id.device != parent.id.device, nil
}
