package host

import "golang.org/x/sys/unix"

// isWritableMemory reports whether the user can make files in dir that are on no disk.
func isWritableMemory(dir string) bool {
	var info unix.Statfs_t
	if unix.Statfs(dir, &info) != nil || unix.Access(dir, unix.W_OK|unix.X_OK) != nil {
		return false
	}
	kind := uint32(info.Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
