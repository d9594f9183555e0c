package volume

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Usage is the room that files take up.
type Usage struct {
	Bytes, Inodes uint64
}

// Counter adds up the room that trees take. The zero value is ready to use.
type Counter struct {
	bytes, inodes, visits atomic.Uint64
}

// Visits returns how many names have been visited, which is what a count costs.
func (c *Counter) Visits() uint64 { return c.visits.Load() }

// Usage returns what has been counted so far. It may be called during [Counter.Count].
func (c *Counter) Usage() Usage { return Usage{Bytes: c.bytes.Load(), Inodes: c.inodes.Load()} }

// Count adds a file, or a directory with all below it, however deep. A file with several
// names counts once, and an absent one not at all. It follows no link and leaves the
// mounts below path alone. After an error the count is incomplete.
func (c *Counter) Count(ctx context.Context, path string) error {
	top, err := statAt(unix.AT_FDCWD, path)
	if err == nil {
		w := &countWalk{Counter: c, device: top.id.device, linked: map[fileID]struct{}{}}
		w.add(top)
		if top.isDir {
			err = w.run(ctx, path)
		}
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "count the files of", Path: path, Err: err}
	}
	return nil
}

type fileID struct{ device, inode uint64 }

type fileInfo struct {
	id            fileID
	bytes         uint64
	isDir, linked bool
	// isMount is nil if the kernel does not tell.
	isMount *bool
}

func statPortably(dir int, name string) (fileInfo, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return fileInfo{
		id:    fileID{uint64(stat.Dev), stat.Ino}, //nolint:unconvert // Dev is narrower on macOS.
		bytes: uint64(stat.Blocks) * 512, isDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR, linked: stat.Nlink > 1,
	}, err
}

// maxOpenLevels bounds the descriptors of a count. The directories further up are
// closed, and opened again on the way back.
const maxOpenLevels = 32

var errMoved = errors.New("a directory was moved during the count")

// countWalk visits one tree, depth first and without recursion.
type countWalk struct {
	*Counter
	device uint64
	linked map[fileID]struct{}
	levels []level
	// skipped is the first error that did not end the walk.
	skipped error
}

// level is a directory that is being read.
type level struct {
	// fd is negative while the directory is closed, and then id and offset find it again.
	fd     int
	id     fileID
	offset int64
	// subdirs were read and counted, but not yet entered.
	subdirs []string
}

func (w *countWalk) run(ctx context.Context, path string) error {
	defer func() {
		for _, l := range w.levels {
			if l.fd >= 0 {
				_ = unix.Close(l.fd) // Nothing was written.
			}
		}
	}()
	buffer := make([]byte, 8<<10)
	err := w.enter(unix.AT_FDCWD, path)
	for err == nil && len(w.levels) > 0 {
		err = cmp.Or(w.advance(buffer), ctx.Err())
	}
	return cmp.Or(err, w.skipped)
}

// advance enters one directory, reads some entries, or leaves a directory.
func (w *countWalk) advance(buffer []byte) error {
	l := &w.levels[len(w.levels)-1]
	if len(l.subdirs) > 0 {
		name := l.subdirs[0]
		l.subdirs = l.subdirs[1:]
		if len(l.subdirs) == 0 {
			l.subdirs = nil
		}
		return w.enter(l.fd, name)
	}
	n, err := unix.ReadDirent(l.fd, buffer)
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	if n <= 0 {
		w.skip(err)
		return w.leave()
	}
	_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
	for _, name := range names {
		info, err := statAt(l.fd, name)
		if err != nil {
			w.skip(err)
			continue
		}
		if w.isMountPoint(info) {
			continue
		}
		w.add(info)
		if info.isDir {
			l.subdirs = append(l.subdirs, name)
		}
	}
	return nil
}

// isMountPoint goes by the device only on old kernels: a btrfs subvolume has its own, and
// a bind mount has not.
func (w *countWalk) isMountPoint(info fileInfo) bool {
	if info.isMount != nil {
		return *info.isMount
	}
	return info.id.device != w.device
}

func (w *countWalk) add(info fileInfo) {
	w.visits.Add(1)
	if info.linked && !info.isDir {
		if _, seen := w.linked[info.id]; seen {
			return
		}
		w.linked[info.id] = struct{}{}
	}
	w.bytes.Add(info.bytes)
	w.inodes.Add(1)
}

// skip notes an error, unless it only says that the pod has removed or replaced a file.
func (w *countWalk) skip(err error) {
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) {
		w.skipped = cmp.Or(w.skipped, err)
	}
}

func openLevel(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (w *countWalk) enter(parent int, name string) error {
	fd, err := openLevel(parent, name)
	if err != nil {
		w.skip(err)
		return nil
	}
	w.levels = append(w.levels, level{fd: fd})
	i := len(w.levels) - 1 - maxOpenLevels
	if i < 0 || w.levels[i].fd < 0 {
		return nil
	}
	far := &w.levels[i]
	info, statErr := statAt(far.fd, ".")
	offset, seekErr := unix.Seek(far.fd, 0, io.SeekCurrent)
	closeErr := unix.Close(far.fd)
	far.fd, far.id, far.offset = -1, info.id, offset
	return cmp.Or(statErr, seekErr, closeErr)
}

func (w *countWalk) leave() error {
	last := len(w.levels) - 1
	child := w.levels[last].fd
	defer func() { _ = unix.Close(child) }() // Nothing was written.
	w.levels = w.levels[:last]
	if last == 0 || w.levels[last-1].fd >= 0 {
		return nil
	}
	parent := &w.levels[last-1]
	fd, err := openLevel(child, "..")
	if err != nil {
		return errMoved
	}
	parent.fd = fd
	if info, err := statAt(fd, "."); err != nil || info.id != parent.id {
		return errMoved
	}
	_, err = unix.Seek(fd, parent.offset, io.SeekStart)
	return err
}
