package crilog

import (
	"compress/gzip"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// pollInterval serves only when the system has no watch to spare.
const pollInterval = 250 * time.Millisecond

// currentFile is an open log file and its place among the rotations.
type currentFile struct {
	path string
	file *os.File
	// after is the stamp of the newest rotation that is older than file.
	after string
}

// openCurrent tries again if a rotation comes between its steps.
func openCurrent(path string) (*currentFile, error) {
	for {
		newest := newestStamp(path)
		after := newest
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) && newest != "" {
			// A rotation has renamed the file, and its successor is not there yet.
			after = stampBefore(path, newest)
			file, err = os.Open(path + "." + newest)
		}
		if newestStamp(path) == newest {
			return &currentFile{path, file, after}, err
		}
		_ = file.Close()
	}
}

func (c *currentFile) close() { _ = c.file.Close() }

// superseded reports whether the writer has moved on to another file. That a
// new file exists does not prove it: the old one is written until the switch.
func (c *currentFile) superseded() bool {
	now, err := os.Stat(c.path)
	if err != nil {
		return len(stampsAfter(c.path, c.after)) > 1
	}
	mine, err := c.file.Stat()
	return err == nil && !os.SameFile(now, mine) && (now.Size() > 0 || len(stampsAfter(c.path, c.after)) > 1)
}

// advance finishes a superseded file, prints those that came and went while it
// was being read, and moves to the current one.
func (c *currentFile) advance(ctx context.Context, s *scanner) error {
	if err := s.finish(ctx); err != nil {
		return err
	}
	next, err := openCurrent(c.path)
	if err != nil {
		return err
	}
	missed := stampsAfter(c.path, c.after)
	c.close()
	*c = *next
	for i, stamp := range missed {
		// The first is the file just finished.
		if i > 0 && stamp <= next.after {
			if err := printRotation(ctx, s, c.path+"."+stamp); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	s.in.Reset(c.file)
	return nil
}

func printRotation(ctx context.Context, s *scanner, path string) error {
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		s.in.Reset(file)
		return s.finish(ctx)
	}
	file, err := os.Open(path + gzipSuffix)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	s.in.Reset(plain)
	return s.finish(ctx)
}

func follow(ctx context.Context, current *currentFile, s *scanner, exited <-chan struct{}) error {
	dir := filepath.Dir(current.path)
	changes := watch(dir)
	defer changes.close()
	for last := false; ; {
		if err := s.drain(ctx); err != nil || s.out.Done() {
			return err
		}
		if current.superseded() {
			if err := current.advance(ctx, s); errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil {
				return err
			}
			continue
		}
		if _, err := os.Stat(dir); last || err != nil {
			return s.finish(ctx)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-exited:
			last = true
		case <-changes.events:
		case <-changes.errors: //nolint:errcheck // An overflow is as good a hint as any.
		case <-changes.ticks:
		}
	}
}

// dirChanges has channels that fire when a directory's files may have changed.
type dirChanges struct {
	events <-chan fsnotify.Event
	errors <-chan error
	ticks  <-chan time.Time
	close  func()
}

func watch(dir string) dirChanges {
	if w, err := fsnotify.NewWatcher(); err == nil {
		if w.Add(dir) == nil {
			return dirChanges{events: w.Events, errors: w.Errors, close: func() { _ = w.Close() }}
		}
		_ = w.Close()
	}
	ticker := time.NewTicker(pollInterval)
	return dirChanges{ticks: ticker.C, close: ticker.Stop}
}
