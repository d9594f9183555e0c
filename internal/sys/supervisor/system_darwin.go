package supervisor

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// macOS has neither subreapers nor a parent-death signal.
const adoptsOrphans = false

func becomeSupervisor() error            { return nil }
func dieWithParent(*syscall.SysProcAttr) {}

// binary finds the running program again, even after its file was removed or
// replaced, as by `go run` or an upgrade: it holds the file open, to copy it then.
type binary struct {
	file  *os.File
	spare func() (string, error)
}

func openBinary(dir string) (*binary, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &binary{file, sync.OnceValues(func() (string, error) {
		spare, err := os.CreateTemp(dir, programName)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(spare, io.NewSectionReader(file, 0, math.MaxInt64))
		if err := errors.Join(err, spare.Chmod(0o700), spare.Close()); err != nil {
			return "", errors.Join(err, os.Remove(spare.Name()))
		}
		path := filepath.Join(dir, programName)
		return path, os.Rename(spare.Name(), path)
	})}, nil
}

func (b *binary) path() (string, error) {
	opened, err := b.file.Stat()
	if err != nil {
		return "", err
	}
	if now, err := os.Stat(b.file.Name()); err == nil && os.SameFile(opened, now) {
		return b.file.Name(), nil
	}
	return b.spare()
}

func (b *binary) close() error { return b.file.Close() }
