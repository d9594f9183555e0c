package hostsetup

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OnContention calls a function once something opens or deletes a lock file, unless
// the context has ended by then.
func OnContention(ctx context.Context, path string, contended func()) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_OPEN|unix.IN_DELETE_SELF); err != nil {
		return errors.Join(err, events.Close())
	}
	context.AfterFunc(ctx, func() { events.Close() })
	go func() {
		if _, err := events.Read(make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1)); err == nil {
			contended()
		}
	}()
	return nil
}
