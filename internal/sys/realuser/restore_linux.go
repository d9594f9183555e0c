package realuser

import "syscall"

// Restore gives a child the IDs that were set, in a user namespace of its own.
func Restore(child *syscall.SysProcAttr) {
	if user := outside.Load(); user != nil {
		child.Cloneflags |= syscall.CLONE_NEWUSER
		child.UidMappings = []syscall.SysProcIDMap{{ContainerID: user.uid, Size: 1}}
		child.GidMappings = []syscall.SysProcIDMap{{ContainerID: user.gid, Size: 1}}
	}
}
