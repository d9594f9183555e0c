package volume

import (
	"context"
	"os"
	"path/filepath"
	"strings"
)

// CountDeleted adds the files that are deleted but take room, because a process has them
// open. Each process is a directory of /proc. Only files on the mounts that are chosen
// count, and no other is touched: choose gets a mount's root within its file system, and
// its place for that process.
func (c *Counter) CountDeleted(ctx context.Context, processes []string, choose func(root, mountPoint string) bool) error {
	seen := map[fileID]bool{}
	for _, process := range processes {
		fds, err := os.Open(filepath.Join(process, "fd"))
		if err != nil {
			continue // It has exited.
		}
		var mounts map[string]bool
		// A process that exits ends the listing with an error.
		_ = eachName(fds, func(fd string) error {
			c.visits.Add(1)
			link := filepath.Join(process, "fd", fd)
			if target, err := os.Readlink(link); err != nil || !strings.HasSuffix(target, " (deleted)") {
				return ctx.Err()
			}
			if mounts == nil {
				mounts = chosenMounts(process, choose)
			}
			if !mounts[mountOf(process, fd)] {
				return nil
			}
			if info, err := os.Stat(link); err == nil && statOf(info).Nlink == 0 {
				stat := statOf(info)
				if id := (fileID{uint64(stat.Dev), stat.Ino}); !seen[id] { //nolint:unconvert // Dev is narrower on macOS.
					seen[id] = true
					c.bytes.Add(uint64(stat.Blocks) * 512)
					c.inodes.Add(1)
				}
			}
			return nil
		})
		fds.Close()
	}
	return ctx.Err()
}

// chosenMounts returns a set of mount IDs.
func chosenMounts(process string, choose func(root, mountPoint string) bool) map[string]bool {
	text, _ := os.ReadFile(filepath.Join(process, "mountinfo")) // A process that has exited has none.
	ids := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 4 && choose(fields[3], fields[4]) {
			ids[fields[0]] = true
		}
	}
	return ids
}

// mountOf returns the ID of the mount that an open file is on, or "".
func mountOf(process, fd string) string {
	text, _ := os.ReadFile(filepath.Join(process, "fdinfo", fd)) // It may have been closed.
	_, rest, _ := strings.Cut(string(text), "mnt_id:")
	id, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(id)
}
