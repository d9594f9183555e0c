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
	"github.com/keelet/keelet/internal/sys/supervisor"
)

// supervisorSpec turns a spec into what a supervisor needs, and makes the
// directories that this names under the container's root.
func (b *Backend) supervisorSpec(c *container, spec backend.ContainerSpec) (supervisor.Spec, error) {
	root, def := c.path(rootDir), spec.Container
	expand := strings.NewReplacer("$("+rootEnv+")", root).Replace
	launch := supervisor.Spec{
		Marker: c.marker(), StopSignal: stopSignal(def),
		MessageFromLog: def.TerminationMessagePolicy == v1.TerminationMessageFallbackToLogsOnError,
		LogMaxSize:     b.opts.LogMaxSize, LogMaxFiles: b.opts.LogMaxFiles,
	}

	for _, arg := range slices.Concat(def.Command, def.Args) {
		launch.Argv = append(launch.Argv, expand(arg))
	}
	if path.IsAbs(def.Command[0]) && isMounted(def, def.Command[0]) {
		launch.Argv[0] = under(root, def.Command[0])
	}

	// An absolute working directory is the host's, unless it is in a mount.
	dir := expand(def.WorkingDir)
	if !path.IsAbs(dir) || isMounted(def, def.WorkingDir) {
		dir = under(root, dir)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return supervisor.Spec{}, err
		}
	}
	launch.Dir = supervisor.ByteString(dir)

	launch.Env = []string{rootEnv + "=" + root, launch.Marker}
	set := map[string]bool{rootEnv: true, idEnv: true}
	setDefault := func(name, value string) {
		if !set[name] {
			set[name] = true
			launch.Env = append(launch.Env, name+"="+value)
		}
	}
	own := len(launch.Env)
	for _, v := range spec.Env {
		setDefault(v.Name, expand(v.Value))
	}
	launch.Given = slices.Clone(launch.Env[own:])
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
		launch.MessageFile = supervisor.ByteString(under(root, file))
		if !isMounted(def, file) {
			return launch, os.MkdirAll(filepath.Dir(under(root, file)), 0o755)
		}
	}
	return launch, nil
}

// stopSignal returns zero for a signal that this system lacks.
func stopSignal(c *v1.Container) syscall.Signal {
	if c.Lifecycle == nil || c.Lifecycle.StopSignal == nil {
		return syscall.SIGTERM
	}
	return unix.SignalNum(string(*c.Lifecycle.StopSignal))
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
