package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// MountMemory mounts a tmpfs on dir, unless something is mounted there. It is
// kept out of swap where the kernel can do that. A size of 0 is the kernel's
// default, half of all memory.
func MountMemory(dir string, size int64) error {
	return mountFirst(dir, memoryMounts(size, knowsNoSwap(), false))
}

// MountUnswappable is [MountMemory] for secrets. On a machine that has swap and
// whose tmpfs would use it, it mounts a ramfs. That has no size, so containers
// must not be able to write to it.
func MountUnswappable(dir string, size int64) error {
	return mountFirst(dir, memoryMounts(size, knowsNoSwap(), hasSwap()))
}

type memoryMount struct{ fileSystem, options string }

// memoryMounts lists the mounts to try, best first. Even a kernel that knows noswap
// refuses it in a user namespace, and some distributions add it to older kernels.
func memoryMounts(size int64, knowsNoSwap, mustAvoidSwap bool) []memoryMount {
	var sized string
	if size > 0 {
		sized = fmt.Sprintf("size=%d,", size)
	}
	unswapped, plain := memoryMount{"tmpfs", sized + "noswap"}, memoryMount{"tmpfs", strings.TrimSuffix(sized, ",")}
	switch {
	case mustAvoidSwap:
		return []memoryMount{unswapped, {fileSystem: "ramfs"}}
	case knowsNoSwap:
		return []memoryMount{unswapped, plain}
	}
	return []memoryMount{plain}
}

// mountFirst makes the first of the mounts whose options the kernel accepts.
func mountFirst(dir string, mounts []memoryMount) (err error) {
	for _, m := range mounts {
		err = mountOnce(m.fileSystem, dir, m.options)
		if !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return err
}

// hasSwap also reports true if it cannot tell.
func hasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) != nil || info.Totalswap > 0
}

// knowsNoSwap goes by version, because an older kernel logs an error at each try.
func knowsNoSwap() bool {
	var (
		kernel       unix.Utsname
		major, minor int
	)
	if unix.Uname(&kernel) != nil {
		return false
	}
	_, err := fmt.Sscanf(unix.ByteSliceToString(kernel.Release[:]), "%d.%d", &major, &minor)
	return err == nil && (major > 6 || major == 6 && minor >= 4)
}

// MountHugePages mounts a hugetlbfs on dir, unless something is mounted there.
func MountHugePages(dir string, pageSize int64) error {
	return mountOnce("hugetlbfs", dir, fmt.Sprintf("pagesize=%d,mode=0777", pageSize))
}

func mountOnce(fileSystem, dir, options string) error {
	if mounted, err := IsFileSystemRoot(dir); mounted || err != nil {
		return err
	}
	if err := unix.Mount(fileSystem, dir, fileSystem, 0, options); err != nil {
		return &fs.PathError{Op: "mount " + fileSystem + " on", Path: dir, Err: err}
	}
	return nil
}

// BindSubPath mounts [SubPath] of dir and sub on target, which it creates. The
// mount is made from an open descriptor, so nothing that happens in the volume,
// then or later, can point it elsewhere.
func BindSubPath(dir, sub, target string) error {
	root, name, err := openSubPath(dir, sub)
	if err != nil {
		return err
	}
	defer root.Close()
	source, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return fmt.Errorf("subPath %q became a symbolic link while it was being opened", sub)
	}
	if current, err := os.Stat(target); err == nil && os.SameFile(info, current) {
		return nil
	}

	if err := UnmountAndRemove(target); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o750); err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o750)
	} else {
		err = touch(target, 0o640)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(pathOf(source), target, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "bind subPath on", Path: target, Err: err}
	}
	return nil
}

// Share lets mounts below dir propagate to and from containers.
func Share(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	nearest, err := MountOf(dir)
	if err != nil {
		return err
	}
	if strings.Contains(nearest.Optional, "shared:") {
		return nil
	}
	if nearest.Mountpoint != dir {
		err = unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err == nil {
		err = unix.Mount("", dir, "", unix.MS_SHARED|unix.MS_REC, "")
	}
	if err != nil {
		return &fs.PathError{Op: "share mounts below", Path: dir, Err: err}
	}
	return nil
}

// unmountAt removes the topmost mount from an entry of parent.
func unmountAt(parent *os.File, name string) error {
	path := pathOf(parent) + "/" + name
	err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Mounts below it may be copies of the host's. Cut them loose first, or
	// unmounting them would propagate to the originals.
	if err := unix.Mount("", path, "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.Unmount(path, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
}

// exchange swaps two entries of a volume in one step.
func exchange(root *os.Root, a, b string) error {
	aDir, err := root.Open(filepath.Dir(a))
	if err != nil {
		return err
	}
	defer aDir.Close()
	bDir, err := root.Open(filepath.Dir(b))
	if err != nil {
		return err
	}
	defer bDir.Close()
	return unix.Renameat2(int(aDir.Fd()), filepath.Base(a), int(bDir.Fd()), filepath.Base(b), unix.RENAME_EXCHANGE)
}

// chmodAt changes the mode of an entry of parent, unless it is a link.
func chmodAt(parent *os.File, name string, mode uint32) error {
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	entry := os.NewFile(uintptr(fd), name)
	defer entry.Close()
	info, err := entry.Stat()
	if err != nil || info.Mode().Type() == fs.ModeSymlink {
		return err
	}
	return unix.Chmod(pathOf(entry), mode)
}

// pathOf returns a path that names the open file itself, wherever it now is.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// IsMountPoint reports whether something is mounted on a path whose directories have no links. It
// does not enter the mount, which would hang with its server, and its cost does not grow with the mounts.
func IsMountPoint(path string) (bool, error) {
	parent, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(parent)
		var entry int
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV}
		if entry, err = unix.Openat2(parent, filepath.Base(path), &how); err == nil {
			return false, unix.Close(entry)
		}
	}
	switch {
	case errors.Is(err, unix.EXDEV):
		return true, nil
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
		return false, nil
	}
	// Linux has that call from 5.6 on.
	nearest, err := MountOf(path)
	return err == nil && nearest.Mountpoint == path, err
}

// MountOf returns the mount that holds a path without links.
func MountOf(dir string) (*mountinfo.Info, error) {
	above, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(dir+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/"), false
	})
	if err != nil {
		return nil, err
	}
	nearest := &mountinfo.Info{}
	for _, m := range above {
		if len(m.Mountpoint) >= len(nearest.Mountpoint) {
			nearest = m
		}
	}
	return nearest, nil
}
