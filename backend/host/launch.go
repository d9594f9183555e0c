package host

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// planLaunch turns a spec into what a supervisor needs, and makes the
// directories that this names under the container's root.
func (b *Backend) planLaunch(c *container, spec backend.ContainerSpec) (launch, error) {
	root, def := c.path(rootDir), spec.Container
	expand := strings.NewReplacer("$("+rootEnv+")", root).Replace
	plan := launch{
		Marker: c.marker(), StopSignal: stopSignal(def),
		MessageFromLog: def.TerminationMessagePolicy == v1.TerminationMessageFallbackToLogsOnError,
		LogMaxSize:     b.opts.LogMaxSize, LogMaxFiles: b.opts.LogMaxFiles,
	}

	for _, arg := range slices.Concat(def.Command, def.Args) {
		plan.Argv = append(plan.Argv, expand(arg))
	}
	if path.IsAbs(def.Command[0]) && isMounted(def, def.Command[0]) {
		plan.Argv[0] = under(root, def.Command[0])
	}

	// An absolute working directory is the host's, unless it is in a mount.
	dir := expand(def.WorkingDir)
	if !path.IsAbs(dir) || isMounted(def, def.WorkingDir) {
		dir = under(root, dir)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return launch{}, err
		}
	}
	plan.Dir = byteString(dir)

	plan.Env = []string{rootEnv + "=" + root, plan.Marker}
	set := map[string]bool{rootEnv: true, idEnv: true}
	setDefault := func(name, value string) {
		if !set[name] {
			set[name] = true
			plan.Env = append(plan.Env, name+"="+value)
		}
	}
	own := len(plan.Env)
	for _, v := range spec.Env {
		setDefault(v.Name, expand(v.Value))
	}
	plan.Given = slices.Clone(plan.Env[own:])
	// These stand in for an image's. The rest of the agent's environment stays its own.
	for _, name := range []string{"PATH", "HOME", "USER", "TMPDIR", "LANG"} {
		if value := os.Getenv(name); value != "" {
			setDefault(name, value)
		}
	}
	setDefault("PATH", "/usr/local/bin:/usr/bin:/bin")
	if spec.Sandbox.Hostname != "" {
		setDefault("HOSTNAME", spec.Sandbox.Hostname)
	}

	if file := def.TerminationMessagePath; file != "" {
		plan.MessageFile = byteString(under(root, file))
		if !isMounted(def, file) {
			return plan, os.MkdirAll(filepath.Dir(under(root, file)), 0o755)
		}
	}
	return plan, nil
}

// stopSignal returns zero for a signal that this system lacks.
func stopSignal(c *v1.Container) syscall.Signal {
	if c.Lifecycle == nil || c.Lifecycle.StopSignal == nil {
		return syscall.SIGTERM
	}
	return unix.SignalNum(string(*c.Lifecycle.StopSignal))
}

func lookUp(env []string, name string) (value string, ok bool) {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// under returns where a container's path lies on the host. It never leaves root.
func under(root, containerPath string) string {
	return filepath.Join(root, path.Join("/", containerPath))
}

func isMounted(c *v1.Container, containerPath string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return isWithin(containerPath, m.MountPath) })
}

// isWithin reports whether a container's path is dir or lies below it.
func isWithin(containerPath, dir string) bool {
	return strings.HasPrefix(path.Join("/", containerPath)+"/", strings.TrimSuffix(path.Join("/", dir), "/")+"/")
}
