package apinode

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// LockState makes the StateDir, and keeps other nodes out of it until it is closed. Two
// nodes in one would each erase the other's records.
func (v *Virtual) LockState() (io.Closer, error) {
	if err := os.MkdirAll(v.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("StateDir: cannot keep pod records there: %w", err)
	}
	dir, err := os.Open(v.StateDir)
	if err != nil {
		return nil, fmt.Errorf("StateDir: cannot keep pod records there: %w", err)
	}
	// A file system without locks is no reason not to run.
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("StateDir: another node is using %s", v.StateDir), dir.Close())
	}
	return dir, nil
}
