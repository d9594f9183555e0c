// Package durable writes files that must be whole, and current, after a loss of power.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// WriteFile replaces a file with one that only its owner can read.
func WriteFile(path string, data []byte) error { return WriteFileMode(path, data, 0o600) }

// WriteFileMode replaces a file with one of the given mode, whatever the umask is.
func WriteFileMode(path string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode)); err != nil {
		// The error names a temporary file, so one cause would read differently each time.
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			return &fs.PathError{Op: "write", Path: path, Err: errno}
		}
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// RemoveUnfinished removes what writes left in a directory when they were cut off, for the files
// whose names have a prefix. None of those may be written meanwhile.
func RemoveUnfinished(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+prefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // One that stays does no harm until the next try.
		}
	}
	return err
}
