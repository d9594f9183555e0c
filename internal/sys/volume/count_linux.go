package volume

import (
	"errors"

	"golang.org/x/sys/unix"
)

// statAt takes what the kernel has cached, so that the root of a FUSE or NFS mount whose
// server hangs does not block it.
func statAt(dir int, name string) (fileInfo, error) {
	const (
		flags  = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
		fields = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_NLINK | unix.STATX_BLOCKS
	)
	var stat unix.Statx_t
	err := unix.Statx(dir, name, flags, fields, &stat)
	switch {
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM):
		return statPortably(dir, name)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOTCONN):
		// FUSE shows other users the device of a mount, and nothing else.
		if unix.Statx(dir, name, flags, 0, &stat) == nil && stat.Mask&unix.STATX_BLOCKS == 0 {
			return fileInfo{isMount: new(true)}, nil
		}
	}
	info := fileInfo{
		id:    fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino},
		bytes: stat.Blocks * 512, isDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR, linked: stat.Nlink > 1,
	}
	if stat.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		info.isMount = new(stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0)
	}
	return info, err
}
