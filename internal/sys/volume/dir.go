package volume

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
)

// SetAccess sets the mode of a volume's own directory, given as to chmod. With
// an fsGroup, that group owns the directory and what is made in it.
func SetAccess(dir string, mode uint32, fsGroup *int64) error {
	if fsGroup != nil {
		mode |= readWriteAccess | directoryAccess
		if err := os.Lchown(dir, -1, int(*fsGroup)); err != nil {
			return err
		}
	}
	if err := unix.Chmod(dir, mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: dir, Err: err}
	}
	return nil
}

// ReadFile returns at most limit bytes of a regular file within the volume at
// dir. It fails with [backend.ErrAbsent] if there is none.
func ReadFile(dir, name string, limit int64) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, readError(err)
	}
	defer root.Close()
	// Check the type first, since opening a device or a pipe can have effects, and again
	// afterwards, since the name may have been swapped.
	if err := checkRegular(root.Stat(name)); err != nil {
		return nil, readError(err)
	}
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, readError(err)
	}
	defer file.Close()
	if err := checkRegular(file.Stat()); err != nil {
		return nil, readError(err)
	}
	data, err := io.ReadAll(io.LimitReader(file, limit))
	if err != nil {
		return nil, readError(err)
	}
	return data, nil
}

func checkRegular(info fs.FileInfo, err error) error {
	if err == nil && !info.Mode().IsRegular() {
		return &fs.PathError{Op: "read", Path: info.Name(), Err: errors.New("not a regular file")}
	}
	return err
}

func readError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return &backend.Error{Class: backend.ErrAbsent, Err: err}
	}
	return &backend.Error{Class: backend.ErrRetry, Err: err}
}
