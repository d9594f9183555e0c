package layer

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// fewEntries is how many files are synced one by one. That spares a wait for all that other
// programs have written, but each costs a flush of the disk's cache.
const fewEntries = 256

// Sync returns once all below top is on disk. It takes top open, from before anything was
// written, because the kernel reports only the write errors that come after the opening.
func Sync(top *os.File, info Info) error {
	if info.Entries > fewEntries {
		return os.NewSyscallError("syncfs", unix.Syncfs(int(top.Fd())))
	}
	var group errgroup.Group
	group.SetLimit(16)
	walked := filepath.WalkDir(top.Name(), func(path string, entry fs.DirEntry, err error) error {
		// Links and devices have no content, and are synced with their directory.
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			group.Go(func() error { return SyncPath(path) })
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return walked
}

// SyncPath syncs one file or directory.
func SyncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
