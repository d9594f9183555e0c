package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/images/internal/thread"
)

// maxOptions is what mount(2) reads of its options.
const maxOptions = 4095

// overlay is the directories of a mount. The lower ones have the topmost first.
type overlay struct {
	lower       []string
	upper, work string
	userXattrs  bool
}

// mountOverlay takes the layers' paths within the store's layers, the topmost first.
func (s *Store) mountOverlay(dir string, layers []string, opts MountOptions) error {
	for _, name := range []string{RootDir(dir), UpperDir(dir), workDir(dir)} {
		if err := os.Mkdir(name, 0o700); err != nil {
			return err
		}
	}
	// The mount's root has the mode and owner of its top layer.
	if err := os.Chmod(UpperDir(dir), 0o755); err != nil {
		return err
	}
	base := s.path("layers")
	if len(opts.UIDMap) > 0 {
		if err := mountMapped(base, dir, opts); err != nil {
			return err
		}
		base = mappedDir(dir)
		// The overlay keeps copies of the mounts below it. If this fails, Unmount tries again.
		defer func() { _ = detach(base) }()
	}
	o := overlay{userXattrs: s.inUserNS}
	if opts.Writable {
		o.upper, o.work = UpperDir(dir), workDir(dir)
	} else {
		// The kernel wants two layers at least, so the empty one goes on top.
		o.lower = []string{UpperDir(dir)}
	}
	for _, name := range layers {
		o.lower = append(o.lower, filepath.Join(base, name))
	}
	if len(layers) == 0 { // The mount point is as empty a directory as any.
		o.lower = append(o.lower, RootDir(dir))
	}
	err := o.mount(RootDir(dir))
	switch {
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%w: the kernel has no overlayfs; try `modprobe overlay`", err)
	case errors.Is(err, unix.EPERM) && s.inUserNS:
		return fmt.Errorf("%w: without root, overlayfs needs Linux 5.11", err)
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w: overlayfs may not work on the file system of %s, as on NFS or another overlay; `dmesg` has the reason", err, dir)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: a layer is missing from %s; pull or load the image again", err, s.dir)
	}
	return err
}

func (o overlay) options() string {
	// An index would tie each lower layer to one mount.
	options := "lowerdir=" + strings.Join(o.lower, ":") + ",index=off"
	if o.userXattrs {
		options += ",userxattr"
	}
	if o.upper != "" {
		// Without volatile, an unmount syncs the whole file system.
		options += ",upperdir=" + o.upper + ",workdir=" + o.work + ",volatile"
	}
	return options
}

func (o overlay) mount(target string) error {
	if len(o.options()) <= maxOptions && !strings.ContainsAny(strings.Join(o.lower, "")+o.upper, `,:\"`) {
		return o.mountAsNamed(target)
	}
	// Within /proc/self/fd every directory has a short and plain name.
	return thread.Run(func() error {
		paths := []*string{&o.upper, &o.work}
		for i := range o.lower {
			paths = append(paths, &o.lower[i])
		}
		for _, path := range paths {
			if *path == "" {
				continue
			}
			fd, err := unix.Open(*path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return &fs.PathError{Op: "open", Path: *path, Err: err}
			}
			defer unix.Close(fd)
			*path = strconv.Itoa(fd)
		}
		if err := unix.Chdir("/proc/self/fd"); err != nil {
			return os.NewSyscallError("chdir", err)
		}
		return o.mountAsNamed(target)
	})
}

func (o overlay) mountAsNamed(target string) error {
	var flags uintptr
	if o.upper == "" {
		flags = unix.MS_RDONLY
	}
	options := o.options()
	err := unix.Mount("overlay", target, "overlay", flags, options)
	if older, ok := strings.CutSuffix(options, ",volatile"); ok && errors.Is(err, unix.EINVAL) { // It came with Linux 5.10.
		err = unix.Mount("overlay", target, "overlay", flags, older)
	}
	return os.NewSyscallError("mount", err)
}

// detach unmounts all that is mounted on a directory, which may be nothing.
func detach(point string) error {
	for {
		err := unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return &fs.PathError{Op: "unmount", Path: point, Err: err}
		}
	}
}
