package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// maxLinks ends a loop of symbolic links.
	maxLinks = 40
	// noteDelay is how long the coming or going of an ignored file waits for its note.
	noteDelay = 2 * time.Second
	// busyPause is taken when a file that is no manifest is written again and again. The
	// kernel merges repeats of an event that nobody has read.
	busyPause = settleTime / 2
)

// notifier wakes its caller when what some paths lead to may have changed.
type notifier struct {
	watcher *fsnotify.Watcher
	// watched holds what the kernel watches. Of its events, those matter that
	// concern one of the names, or anything in one of the listed directories.
	watched, names, listed map[string]bool
	// read and polled have the base names of the files that were last taken for manifests,
	// and of those among them whose writes are not followed.
	read, polled map[string]bool
}

func (n *notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close() // Nothing was written.
	}
}

// follow sets the watches for the paths as they now are.
func (n *notifier) follow(paths []string) error {
	if n.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		n.watcher = watcher
	}
	n.watched, n.names, n.listed = map[string]bool{}, map[string]bool{}, map[string]bool{}
	var err error
	for _, path := range paths {
		if path != Stdin {
			err = errors.Join(err, n.followPath(absolute(path)))
		}
	}
	for _, path := range n.watcher.WatchList() {
		if !n.watched[path] {
			_ = n.watcher.Remove(path) // It fails only if the path has gone.
		}
	}
	return err
}

func (n *notifier) followPath(path string) error {
	if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return nil // A pipe is read once.
	}
	target, err := n.trace(path)
	if info, statErr := os.Stat(target); err != nil || statErr != nil || !info.IsDir() {
		return err
	}
	n.listed[target] = true
	err = n.watch(target)
	entries, _ := os.ReadDir(target) // The loader reports this.
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink != 0 && whyIgnored(entry.Name()) == "" {
			_, linkErr := n.trace(filepath.Join(target, entry.Name()))
			err = errors.Join(err, linkErr)
		}
	}
	return err
}

// trace resolves a path. On the way it watches each link, and the last name or
// the first that is missing, from its directory.
func (n *notifier) trace(path string) (string, error) {
	dir, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links < maxLinks; {
		name := filepath.Join(dir, rest[0])
		rest = rest[1:]
		if info, err := os.Lstat(name); err == nil && info.IsDir() && len(rest) > 0 {
			dir = name
			continue
		}
		n.names[name], n.names[dir] = true, true
		if err := n.watch(dir); err != nil {
			return "", err
		}
		// It is checked again, in case it appeared just before the watch.
		if target, err := os.Readlink(name); err == nil {
			links++
			rest = append(strings.Split(target, "/"), rest...)
			if filepath.IsAbs(target) {
				dir = "/"
			}
		} else if _, err := os.Lstat(name); err != nil {
			return "", nil //nolint:nilerr // A missing path is watched for.
		} else {
			dir = name
		}
	}
	return dir, nil
}

func (n *notifier) watch(dir string) error {
	if n.watched[dir] {
		return nil
	}
	n.watched[dir] = true
	return n.watcher.Add(dir)
}

// wait returns once it is time to scan: a moment after an event, or after the
// limit if that is not zero. It returns false if the context ended.
func (n *notifier) wait(ctx context.Context, limit time.Duration) bool {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if n.watcher != nil {
		events, failures = n.watcher.Events, n.watcher.Errors
	}
	var expired, settled, noted <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	// changed is set once a scan is certain. Until then, unknown files may call for one.
	changed, unknown := false, map[string]bool{}
	for previous := (fsnotify.Event{}); ; {
		select {
		case <-ctx.Done():
			return false
		case <-expired:
			return true
		case <-noted:
			return true
		case <-settled:
			if changed || anyManifest(unknown) {
				return true
			}
			settled, unknown = nil, map[string]bool{}
		case <-failures: //nolint:errcheck // Whatever it is, events may have been lost.
			changed = true
		case event := <-events:
			subject := n.subjectOf(event)
			changed = changed || subject == onManifest
			if subject == onUnknownFile {
				unknown[event.Name] = true
			}
			if subject != onNothing && event.Op != fsnotify.Write && noted == nil {
				noted = time.After(noteDelay)
			}
			if subject != onManifest && event == previous {
				wait.For(ctx, busyPause)
			}
			previous = event
		}
		if settled == nil && (changed || len(unknown) > 0) {
			settled = time.After(settleTime)
		}
	}
}

// subject is what an event is about.
type subject int

const (
	onNothing subject = iota
	onIgnoredFile
	// onUnknownFile is for a file that only its content can make a manifest.
	onUnknownFile
	onManifest
)

func (n *notifier) subjectOf(event fsnotify.Event) subject {
	name := filepath.Clean(event.Name)
	switch base := filepath.Base(name); {
	case n.polled[base] && event.Op == fsnotify.Write:
		return onNothing
	case n.names[name]:
		return onManifest
	case !n.listed[filepath.Dir(name)]:
		return onNothing
	case whyIgnored(base) != "":
		return onIgnoredFile
	case n.read[base] || HasManifestExtension(base):
		return onManifest
	}
	return onUnknownFile
}

// anyManifest reports whether one of some paths may now be, or lead to, a manifest.
func anyManifest(paths map[string]bool) bool {
	for path := range paths {
		if info, err := os.Lstat(path); err == nil && (info.Mode()&fs.ModeSymlink != 0 || info.Mode().IsRegular() && !isOtherFile(path)) {
			return true
		}
	}
	return false
}
