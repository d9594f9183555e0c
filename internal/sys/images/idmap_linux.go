package images

import (
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/namespaces"
)

// mountMapped shows the layers in dir with their owners shifted, and gives the writable
// layer to the namespace's root.
func mountMapped(layers, dir string, opts MountOptions) error {
	uid, gid := rootOf(opts.UIDMap), rootOf(opts.GIDMap)
	if uid < 0 || gid < 0 {
		return errors.New("the user namespace has no root")
	}
	if err := os.Chown(UpperDir(dir), uid, gid); err != nil {
		return err
	}
	if err := os.Mkdir(mappedDir(dir), 0o700); err != nil {
		return err
	}
	var namespace *os.File
	err := namespaces.WithUsers(opts.UIDMap, opts.GIDMap, 0, func(process string) (err error) {
		namespace, err = os.Open(process + "/ns/user")
		return err
	})
	if err != nil {
		return err
	}
	defer namespace.Close()
	tree, err := unix.OpenTree(unix.AT_FDCWD, layers, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE, Userns_fd: uint64(namespace.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return fmt.Errorf("a pod's own user namespace needs Linux 5.19, and a file system with idmapped mounts at %s: %w", layers, err)
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, mappedDir(dir), unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// rootOf returns the host's ID for a namespace's root, or -1.
func rootOf(mappings []specs.LinuxIDMapping) int {
	for _, m := range mappings {
		if m.ContainerID == 0 {
			return int(m.HostID)
		}
	}
	return -1
}
