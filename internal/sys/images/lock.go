package images

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// errLocked means that another holder has the lock.
var errLocked = errors.New("locked")

// dirLock is a lock on a directory. The kernel releases it when its process dies.
type dirLock struct{ dir *os.File }

// lockDir takes a lock, of a kind as for flock. It fails with fs.ErrNotExist if the last
// holder has moved or removed the directory.
func lockDir(path string, kind int) (dirLock, error) {
	dir, err := os.Open(path)
	if err != nil {
		return dirLock{}, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), kind)
	}
	switch {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = errLocked
	case err != nil:
		err = &fs.PathError{Op: "flock", Path: path, Err: err}
	case !isAt(dir, path):
		err = &fs.PathError{Op: "flock", Path: path, Err: fs.ErrNotExist}
	default:
		return dirLock{dir}, nil
	}
	dir.Close()
	return dirLock{}, err
}

func isAt(dir *os.File, path string) bool {
	held, err := dir.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(held, named)
}

func tryLockDir(path string) (dirLock, error) { return lockDir(path, unix.LOCK_EX|unix.LOCK_NB) }

// release unlocks before it closes: a child that is being started shares the descriptor.
func (l dirLock) release() {
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN) // Closing is the fallback.
	l.dir.Close()
}

// lockStore excludes other writers. It polls, because a blocked flock cannot be cancelled.
func (s *Store) lockStore(ctx context.Context) (dirLock, error) {
	for {
		if lock, err := tryLockDir(s.dir); !errors.Is(err, errLocked) {
			return lock, err
		}
		if err := pause(ctx, 2*time.Millisecond); err != nil {
			return dirLock{}, err
		}
	}
}

func pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(delay):
		return nil
	}
}
