package rootless

import (
	"os/exec"
	"syscall"

	"github.com/keelet/keelet/internal/sys/realuser"
)

// AsUser makes a command see itself as the ordinary user, and not as the namespace's root.
// A program that talks to the user's keyring or GnuPG agent finds and names itself by its ID.
func AsUser(cmd *exec.Cmd) {
	if !Active() {
		return
	}
	uid, gid := HostIDs()
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	realuser.Become(cmd.SysProcAttr, uid, gid)
}
