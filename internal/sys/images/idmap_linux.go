package images

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// mountMapped shows the layers in dir with their owners shifted, and gives the writable
// layer to the namespace's root.
func mountMapped(layers, dir string, opts MountOptions) error {
	uids, uid := convertMap(opts.UIDMap)
	gids, gid := convertMap(opts.GIDMap)
	if uid < 0 || gid < 0 {
		return errors.New("the user namespace has no root")
	}
	if err := os.Chown(UpperDir(dir), uid, gid); err != nil {
		return err
	}
	if err := os.Mkdir(mappedDir(dir), 0o700); err != nil {
		return err
	}
	namespace, err := newUserNamespace(uids, gids)
	if err != nil {
		return fmt.Errorf("making a user namespace: %w", err)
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

// convertMap also returns the host's ID for root, or -1.
func convertMap(mappings []specs.LinuxIDMapping) (converted []syscall.SysProcIDMap, root int) {
	root = -1
	for _, m := range mappings {
		converted = append(converted, syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)})
		if m.ContainerID == 0 {
			root = int(m.HostID)
		}
	}
	return converted, root
}

// newUserNamespace needs a process to make one. Being traced, that stops before it runs any code.
func newUserNamespace(uids, gids []syscall.SysProcIDMap) (*os.File, error) {
	runtime.LockOSThread() // The tracer is a thread.
	defer runtime.UnlockOSThread()
	process, err := os.StartProcess("/proc/self/exe", []string{"keelet-userns"}, &os.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, UidMappings: uids, GidMappings: gids, Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return nil, err
	}
	defer func() {
		_ = process.Kill() // It fails only if the process has gone.
		// A tracer is told of the stop too.
		for {
			var status unix.WaitStatus
			if _, err := unix.Wait4(process.Pid, &status, 0, nil); !errors.Is(err, unix.EINTR) && (err != nil || !status.Stopped()) {
				break
			}
		}
		_ = process.Release()
	}()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", process.Pid))
}
