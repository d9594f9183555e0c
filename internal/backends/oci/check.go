package oci

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/sys/rootless"
)

var usualRuntimes = []string{"crun", "runc"}

// findRuntime returns the path of the named runtime, or without a name of the first usual one.
func findRuntime(name string) (string, error) {
	if name != "" {
		return findProgram(name)
	}
	for _, name := range usualRuntimes {
		if path, err := findProgram(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("neither %s is installed", strings.Join(usualRuntimes, " nor "))
}

// findProgram also looks where Debian keeps runc, which is not on an ordinary user's PATH.
func findProgram(name string) (string, error) {
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("the OCI runtime %q is not installed", name)
}

// CheckHost lists what keeps this user from running containers here. It starts no program.
func CheckHost(defaultRuntime string) []rootless.Problem {
	if runtime.GOOS != "linux" {
		return []rootless.Problem{{What: "containers need Linux, and this is " + runtime.GOOS, Fatal: true}}
	}
	var problems []rootless.Problem
	if _, err := findRuntime(defaultRuntime); err != nil {
		problem := rootless.Problem{What: err.Error() + ", so no container can run", Fatal: true}
		if name := cmp.Or(defaultRuntime, "crun"); slices.Contains(usualRuntimes, name) {
			problem.Cure = rootless.InstallCommand(rootless.Package{Other: name})
		}
		problems = append(problems, problem)
	}
	return append(problems, rootless.Check()...)
}

// neededControllers are those without which an ordinary user's pods get no cgroups.
var neededControllers = []string{"cpu", "memory", "pids"}

const notEnforced = "limits on CPU and memory are not enforced, because "

// CheckLimits says why this user's containers cannot be limited, if that is so.
func CheckLimits() (problem rootless.Problem, found bool) {
	if uid, _ := rootless.HostIDs(); uid == 0 {
		return problem, false
	}
	delegated := rootless.Controllers()
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err != nil {
		return rootless.Problem{
			What: notEnforced + "an ordinary user can have no cgroup of version 1",
			Cure: "boot with systemd.unified_cgroup_hierarchy=1, or run keelet as root",
		}, true
	} else if len(delegated) == 0 {
		return rootless.Problem{What: notEnforced + "this user has no systemd running", Cure: "sudo loginctl enable-linger $USER"}, true
	} else if slices.ContainsFunc(neededControllers, func(name string) bool { return !slices.Contains(delegated, name) }) {
		return rootless.Problem{
			What: notEnforced + "systemd gives this user only the controllers " + strings.Join(delegated, ", "),
			Cure: "sudo mkdir -p /etc/systemd/system/user@.service.d\n" +
				`printf '[Service]\nDelegate=cpu memory pids\n' | sudo tee /etc/systemd/system/user@.service.d/delegate.conf` +
				"\nsudo systemctl daemon-reload",
		}, true
	}
	return problem, false
}
