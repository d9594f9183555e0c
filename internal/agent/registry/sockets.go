package registry

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keelet/keelet/internal/core/plugins"
)

// fallbackPeriod is how often the directory is read if it cannot be watched.
const fallbackPeriod = 2 * time.Second

// watchSockets calls listed with the sockets below a directory, at once and after each change.
func watchSockets(ctx context.Context, dir string, log *slog.Logger, listed func([]plugins.Socket)) {
	var (
		events   <-chan fsnotify.Event
		overflow <-chan error
	)
	watcher, err := fsnotify.NewWatcher()
	watch := func(string) error { return err }
	if err == nil {
		defer watcher.Close()
		events, overflow, watch = watcher.Events, watcher.Errors, watcher.Add
	}
	for warned := false; ; {
		sockets, err := findSockets(dir, watch)
		listed(sockets)
		var retry <-chan time.Time
		if err != nil {
			if !warned {
				log.Warn("Cannot watch for plugins, so their directory is polled", "error", err)
			}
			retry, warned = time.After(fallbackPeriod), true
		}
		select {
		case <-ctx.Done():
			return
		case <-events:
		case err := <-overflow:
			log.Debug("Events about plugins were lost", "error", err)
		case <-retry:
		}
	}
}

// findSockets watches each directory before it reads it, so that no change falls between the two.
func findSockets(top string, watch func(dir string) error) (sockets []plugins.Socket, _ error) {
	// Someone may have removed it.
	errs := []error{os.MkdirAll(top, 0o750)}
	_ = filepath.WalkDir(top+"/", func(path string, entry fs.DirEntry, err error) error { // The function returns no error.
		switch hidden := err == nil && path != top+"/" && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			errs = append(errs, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir():
			errs = append(errs, watch(path))
		case !hidden:
			// A link to a socket counts too.
			if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
				sockets = append(sockets, plugins.Socket{Path: path, Inode: info.Sys().(*syscall.Stat_t).Ino, Made: info.ModTime().UnixNano()})
			}
		}
		return nil
	})
	return sockets, errors.Join(errs...)
}
