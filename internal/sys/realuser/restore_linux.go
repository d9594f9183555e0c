package realuser

import "syscall"

// Restore gives a child the IDs that were set.
func Restore(child *syscall.SysProcAttr) {
	if user := outside.Load(); user != nil {
		Become(child, user.uid, user.gid)
	}
}

// Become has a child of a namespace's root see itself under other IDs, in a user namespace of its own.
func Become(child *syscall.SysProcAttr, uid, gid int) {
	child.Cloneflags |= syscall.CLONE_NEWUSER
	child.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, Size: 1}}
	child.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, Size: 1}}
}
