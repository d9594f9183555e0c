package diskusage

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Measure returns a set's share of the file system of the first of its paths that exists.
func Measure(ctx context.Context, set Set, counter *volume.Counter) (*backend.FilesystemStats, error) {
	if set.Kind == DeletedFiles {
		err := counter.CountDeleted(ctx, set.Paths, set.IsOwnMount)
		return &backend.FilesystemStats{Used: counter.Usage().Bytes, InodesUsed: counter.Usage().Inodes}, err
	}
	var stats *backend.FilesystemStats
	for i := 0; stats == nil && i < len(set.Paths); i++ {
		stats = Filesystem(set.Paths[i])
	}
	if stats == nil || set.Kind == WholeFilesystem {
		return stats, nil
	}
	if set.Kind == VolumeFiles {
		if whole, err := volume.IsFileSystemRoot(set.Paths[0]); whole || err != nil {
			return stats, err
		}
	}
	var errs []error
	for _, path := range set.Paths {
		errs = append(errs, counter.Count(ctx, path))
	}
	usage := counter.Usage()
	stats.Used, stats.InodesUsed = usage.Bytes, usage.Inodes
	return stats, errors.Join(errs...)
}

// Filesystem measures the whole file system that holds dir. It returns nil if it cannot.
func Filesystem(dir string) *backend.FilesystemStats {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return nil
	}
	block := uint64(fs.Bsize)
	return &backend.FilesystemStats{
		Capacity: fs.Blocks * block, Available: fs.Bavail * block, Used: (fs.Blocks - fs.Bfree) * block,
		Inodes: fs.Files, InodesFree: fs.Ffree, InodesUsed: fs.Files - fs.Ffree,
	}
}
