package oci

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/sys/rootless"
)

var usualRuntimes = []string{"crun", "runc"}

// findProgram also looks where Debian keeps runc, which is not on an ordinary user's PATH.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !strings.Contains(name, "/") {
		if inSbin, sbinErr := exec.LookPath("/usr/sbin/" + name); sbinErr == nil {
			return inSbin, nil
		}
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// findHandlers returns the path of each handler's program. The default has the empty name.
func findHandlers(defaultRuntime string, configured map[string]string) (map[string]string, error) {
	found := map[string]string{}
	for _, name := range usualRuntimes {
		if path, err := findProgram(name); err == nil {
			found[name], found[""] = path, cmp.Or(found[""], path)
		}
	}
	wanted := map[string]string{}
	maps.Copy(wanted, configured)
	if defaultRuntime != "" {
		wanted[""] = defaultRuntime
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var err error
		if found[name], err = findProgram(wanted[name]); err != nil {
			return nil, fmt.Errorf("the OCI runtime %q is not installed", wanted[name])
		}
	}
	if found[""] == "" {
		return nil, fmt.Errorf("neither %s is installed", strings.Join(usualRuntimes, " nor "))
	}
	return found, nil
}

// CheckHost lists what keeps this user from running containers here. It starts no program.
func CheckHost(defaultRuntime string, handlers map[string]string) []rootless.Problem {
	if runtime.GOOS != "linux" {
		return []rootless.Problem{{What: "containers need Linux, and this is " + runtime.GOOS, Fatal: true}}
	}
	var problems []rootless.Problem
	if _, err := findHandlers(defaultRuntime, handlers); err != nil {
		problem := rootless.Problem{What: err.Error() + ", so no container can run", Fatal: true}
		if name := cmp.Or(defaultRuntime, "crun"); len(handlers) == 0 && slices.Contains(usualRuntimes, name) {
			problem.Cure = rootless.InstallCommand(rootless.Package{Other: name})
		}
		problems = append(problems, problem)
	}
	return append(problems, rootless.Check()...)
}

// neededControllers are those without which an ordinary user's pods get no cgroups.
var neededControllers = []string{"cpu", "memory", "pids"}

// CheckLimits says why this user's containers cannot be limited, if that is so.
func CheckLimits() (problem rootless.Problem, found bool) {
	if uid, _ := rootless.HostIDs(); uid == 0 {
		return problem, false
	}
	const effect = "limits on CPU and memory are not enforced, because "
	delegated := rootless.Controllers()
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err != nil {
		return rootless.Problem{
			What: effect + "an ordinary user can have no cgroup of version 1",
			Cure: "boot with systemd.unified_cgroup_hierarchy=1, or run keelet as root",
		}, true
	} else if len(delegated) == 0 {
		return rootless.Problem{What: effect + "this user has no systemd running", Cure: "sudo loginctl enable-linger $USER"}, true
	} else if slices.ContainsFunc(neededControllers, func(name string) bool { return !slices.Contains(delegated, name) }) {
		return rootless.Problem{
			What: effect + "systemd gives this user only the controllers " + strings.Join(delegated, ", "),
			Cure: "sudo mkdir -p /etc/systemd/system/user@.service.d\n" +
				`printf '[Service]\nDelegate=cpu memory pids\n' | sudo tee /etc/systemd/system/user@.service.d/delegate.conf` +
				"\nsudo systemctl daemon-reload",
		}, true
	}
	return problem, false
}
