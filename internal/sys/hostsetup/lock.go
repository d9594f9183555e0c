package hostsetup

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/keelet/keelet/internal/base/wait"
)

// Lock waits until it holds the lock on a file, which it creates if need be. Closing
// the file releases the lock.
func Lock(ctx context.Context, path string, log *slog.Logger) (*os.File, error) {
	// The file is opened once: a holder that exits on contention does so when it is opened.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errors.Join(err, file.Close())
		}
		if first {
			log.InfoContext(ctx, "waiting for the lock file", "path", path)
		}
		if !wait.For(ctx, 100*time.Millisecond) {
			return nil, errors.Join(ctx.Err(), file.Close())
		}
	}
}
