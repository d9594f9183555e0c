package runnet

import (
	"errors"
	"io/fs"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/keelet/keelet/internal/sys/rootless"
)

const tunDevice = "/dev/net/tun"

// Check lists what keeps pods from connecting out. None of it is fatal, and [Run.Warnings] says
// the same of a run that has started.
func Check() []rootless.Problem {
	p, missing := missingUplink()
	if !missing {
		return nil
	}
	if !rootless.Needed() && !rootless.Active() {
		obstacle := forwardingObstacle()
		if obstacle == nil {
			return nil
		}
		p.What = obstacle.Error() + ", and " + p.What
	}
	p.What = "pods have no way out: " + p.What
	return []rootless.Problem{p}
}

// missingUplink says what keeps both pasta and slirp4netns from starting.
func missingUplink() (p rootless.Problem, missing bool) {
	if !slices.ContainsFunc(uplinkCommands(), func(argv []string) bool {
		_, err := exec.LookPath(argv[0])
		return err == nil
	}) {
		return rootless.Problem{What: "neither pasta nor slirp4netns is installed", Cure: rootless.InstallCommand(rootless.Package{Other: "passt"})}, true
	}
	switch err := unix.Access(tunDevice, unix.R_OK|unix.W_OK); {
	case errors.Is(err, fs.ErrNotExist):
		return rootless.Problem{What: "there is no " + tunDevice, Cure: "sudo modprobe tun"}, true
	case err != nil:
		return rootless.Problem{What: "this user may not open " + tunDevice, Cure: "sudo chmod 666 " + tunDevice}, true
	}
	return p, false
}
