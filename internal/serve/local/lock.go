// Package local connects keelet's commands to the agent on the same machine,
// over a Unix socket in the agent's root directory that only the agent's user can
// open. The protocol is private: both ends are the same binary.
package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// The lock and the socket are in a directory of their own, whose mode protects
// them whatever the mode of the root directory is.
const (
	dirName    = "local"
	lockName   = "lock"
	socketName = "keelet.sock"
)

// Root is a root directory that this process alone may use.
type Root struct {
	dir  string
	lock *os.File
}

// InUseError says that another agent has a root directory.
type InUseError struct {
	rootDir string
	// Holder is " (process N)", or empty.
	Holder string
}

func (e *InUseError) Error() string {
	return fmt.Sprintf("another keelet%s is using %s: stop it, or choose another --root-dir", e.Holder, e.rootDir)
}

// Lock creates a root directory if need be, and takes it. It fails if another
// agent has it. The lock ends with the process, however that ends.
func Lock(rootDir string) (*Root, error) {
	dir := filepath.Join(rootDir, dirName)
	if err := errors.Join(os.MkdirAll(rootDir, 0o750), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, fmt.Errorf("cannot create the root directory: %w", err)
	}
	if info, err := os.Stat(dir); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s belongs to another user: choose another --root-dir", rootDir)
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(dir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		defer lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, &InUseError{rootDir, holder(lock.Name())}
		}
		return nil, fmt.Errorf("cannot lock %s: %w", lock.Name(), err)
	}
	// The PID is only for the error message above, so a full disk is no reason to fail.
	if lock.Truncate(0) == nil {
		_, _ = fmt.Fprintln(lock, os.Getpid())
	}
	return &Root{dir: dir, lock: lock}, nil
}

func holder(lock string) string {
	text, _ := os.ReadFile(lock)
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return fmt.Sprintf(" (process %d)", pid)
	}
	return ""
}

// Close gives the directory up.
func (r *Root) Close() error { return r.lock.Close() }

// maxSocketPath is macOS's limit, the lower one, less the final zero.
const maxSocketPath = 103

// withSocketPath calls use with a path to the socket in dir that is short enough
// to bind or dial. If need be it leads through a link that lasts for the call.
func withSocketPath(dir string, use func(path string) error) error {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	// Not $TMPDIR, which may be long itself.
	private, err := os.MkdirTemp("/tmp", "keelet-")
	if err != nil {
		return fmt.Errorf("the path %s is too long for a socket, and no short link can be made: %w", dir, err)
	}
	defer os.RemoveAll(private)
	link := filepath.Join(private, dirName)
	if err := os.Symlink(dir, link); err != nil {
		return err
	}
	return use(filepath.Join(link, socketName))
}
