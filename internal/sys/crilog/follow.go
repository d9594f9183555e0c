package crilog

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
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
	if err != nil || os.SameFile(now, mine) {
		return false
	}
	return now.Size() > 0 || len(stampsAfter(c.path, c.after)) > 1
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
	missed := stampsBetween(c.path, c.after, next.after)
	// The first is the file just finished, unless that has been removed, and maybe more with it.
	if len(missed) > 0 && isRotationOf(c.file, c.path+"."+missed[0]) {
		missed = missed[1:]
	} else {
		s.suspectGap()
	}
	c.close()
	*c = *next
	return c.printRotations(ctx, s, missed)
}

// printRotations prints older files, and leaves the scanner at the current one.
func (c *currentFile) printRotations(ctx context.Context, s *scanner, stamps []string) error {
	for _, stamp := range stamps {
		rotation, err := openRotation(c.path + "." + stamp)
		if errors.Is(err, fs.ErrNotExist) {
			s.suspectGap()
			continue
		} else if err != nil {
			return err
		}
		s.in.Reset(rotation)
		if err := errors.Join(s.finish(ctx), rotation.Close()); err != nil {
			return err
		}
	}
	s.in.Reset(c.file)
	return nil
}

func stampsBetween(path, after, upTo string) []string {
	return slices.DeleteFunc(stampsAfter(path, after), func(stamp string) bool { return stamp > upTo })
}

// openRotation opens a rotation, whether it has been compressed or not.
func openRotation(path string) (io.ReadCloser, error) {
	if file, err := os.Open(path); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	file, err := os.Open(path + gzipSuffix)
	if err != nil {
		return nil, err
	}
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{plain, file}, nil
}

// isRotationOf goes by how the two begin, which is with a time in nanoseconds, since
// a compressed rotation is another file.
func isRotationOf(file *os.File, path string) bool {
	const headSize = 128
	rotation, err := openRotation(path)
	if err != nil {
		return false
	}
	defer rotation.Close()
	mine, _ := io.ReadAll(io.NewSectionReader(file, 0, headSize))
	theirs, _ := io.ReadAll(io.LimitReader(rotation, headSize))
	return bytes.Equal(mine, theirs)
}

func follow(ctx context.Context, current *currentFile, s *scanner, exited <-chan struct{}) error {
	dir := filepath.Dir(current.path)
	changes, stop := watches.subscribe(dir)
	defer stop()
	var ticks <-chan time.Time
	if changes == nil {
		ticks = time.Tick(pollInterval)
	}
	for last := false; ; {
		if err := s.drain(ctx); err != nil || s.out.Done() {
			return err
		}
		if current.superseded() {
			if err := current.advance(ctx, s); errors.Is(err, fs.ErrNotExist) {
				s.reportGap(0)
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
		case <-changes:
		case <-ticks:
		}
	}
}
