package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrMounted says that a removal stopped at a mount point.
var ErrMounted = errors.New("something is mounted there")

// maxDepth bounds the directories that a removal holds open.
const maxDepth = 64

const openDirFlags = unix.O_RDONLY | unix.O_DIRECTORY

// RemoveAll removes path and all below it. It follows no link and enters no
// mount, not even a bind mount from the same file system: at one it fails with
// [ErrMounted]. An absent path is a success.
func RemoveAll(path string) error {
	return removeTree(path, func(*os.File, string) error { return ErrMounted })
}

// UnmountAndRemove is [RemoveAll], except that it unmounts each mount that it
// finds. What was mounted keeps its content.
func UnmountAndRemove(path string) error { return removeTree(path, unmountAt) }

type remover struct {
	atMount func(parent *os.File, name string) error
	// top is the directory being removed, once it is open.
	top *os.File
}

func removeTree(path string, atMount func(parent *os.File, name string) error) error {
	path = filepath.Clean(path)
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	r := remover{atMount: atMount}
	return r.remove(parent, filepath.Base(path), 0)
}

// remove enters a directory only when the kernel has refused to remove it for
// not being empty. For a mount point the kernel says EBUSY first.
func (r *remover) remove(parent *os.File, name string, depth int) error {
	for {
		err := unlink(parent, name)
		switch {
		case err == nil, errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EBUSY):
			err = r.atMount(parent, name)
		case isNotEmpty(err) && depth == maxDepth:
			// Move the rest up into top, which is read again until it is empty.
			return unix.Renameat(int(parent.Fd()), name, int(r.top.Fd()), fmt.Sprint("deep", rand.Uint64()))
		case isNotEmpty(err):
			if err := r.removeEntries(parent, name, depth); err != nil {
				return err
			}
			continue
		}
		if err != nil {
			return &fs.PathError{Op: "remove", Path: filepath.Join(parent.Name(), name), Err: err}
		}
	}
}

func isNotEmpty(err error) bool { return errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) }

func unlink(parent *os.File, name string) error {
	err := unix.Unlinkat(int(parent.Fd()), name, 0)
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) {
		if dirErr := unix.Unlinkat(int(parent.Fd()), name, unix.AT_REMOVEDIR); !errors.Is(dirErr, unix.ENOTDIR) {
			return dirErr
		}
	}
	return err
}

// removeEntries removes the entries of a directory.
func (r *remover) removeEntries(parent *os.File, name string, depth int) error {
	dir, err := openDirAt(parent, name)
	if errors.Is(err, fs.ErrPermission) {
		if chmodErr := chmodAt(parent, name, 0o700); chmodErr == nil {
			dir, err = openDirAt(parent, name)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	if depth == 0 {
		r.top = dir
	}
	return eachName(dir, func(name string) error {
		err := r.remove(dir, name, depth+1)
		if !errors.Is(err, unix.EACCES) {
			return err
		}
		// Without privilege, the entries of a read-only directory cannot be removed.
		if chmodErr := dir.Chmod(0o700); chmodErr != nil {
			return err
		}
		return r.remove(dir, name, depth+1)
	})
}

// openDirAt opens a directory that is an entry of parent, and not a link to one.
func openDirAt(parent *os.File, name string) (*os.File, error) {
	path := filepath.Join(parent.Name(), name)
	fd, err := unix.Openat(int(parent.Fd()), name, openDirFlags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// eachName visits a directory's entries, holding only a few in memory.
func eachName(dir *os.File, visit func(name string) error) error {
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}
