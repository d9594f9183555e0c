package rootless

import (
	"os/exec"
	"syscall"
)

// AsUser makes a command see itself as the ordinary user, and not as the namespace's root.
// A program that talks to the user's keyring or GnuPG agent finds and names itself by its ID.
func AsUser(cmd *exec.Cmd) {
	if !Active() {
		return
	}
	uid, gid := HostIDs()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, Size: 1}},
	}
}
