//go:build linux

// Package bundle writes the OCI spec for a container's CRI configuration. A container must see
// what it would under containerd, so that is the reference for every default.
package bundle

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// version is the oldest with all that is always used. Runtimes refuse a newer one than they know.
const version = "1.0.2"

// Sandbox is what a pod's containers share.
type Sandbox struct {
	// Hostname is the host's for a pod on its network.
	Hostname string
	// Namespaces holds the path of each that is the pod's own.
	Namespaces map[specs.LinuxNamespaceType]string
	// UIDs and GIDs are those of its user namespace, if it has one.
	UIDs, GIDs []specs.LinuxIDMapping
	// Shm, ResolvConf and HostnameFile are the sources of three mounts.
	Shm, ResolvConf, HostnameFile string
	// Sysctls are those that only a process inside its user namespace can set.
	Sysctls map[string]string
}

// Container is a container whose root file system is mounted.
type Container struct {
	// Config has a mount, with a host path outside Rootfs, for each image that is a volume and
	// for each of [ImageVolumes].
	Config *runtimeapi.ContainerConfig
	Image  imagespec.ImageConfig
	Rootfs string
	// Cgroup is in the form that the runtime's cgroup manager takes, or empty for none.
	Cgroup string
	// TargetPIDs is the PID namespace of the container that an ephemeral one joins.
	TargetPIDs string
}

// Spec returns a container's spec. It may make directories that are to be mounted.
func (h Host) Spec(sandbox Sandbox, c Container) (*specs.Spec, error) {
	security := c.Config.GetLinux().GetSecurityContext()
	process, err := h.process(sandbox, c)
	if err != nil {
		return nil, err
	}
	spec := &specs.Spec{
		Version: version, Process: process,
		Root: &specs.Root{Path: c.Rootfs, Readonly: security.GetReadonlyRootfs()},
		Linux: &specs.Linux{
			Namespaces: h.namespaces(sandbox, c), UIDMappings: sandbox.UIDs, GIDMappings: sandbox.GIDs,
			Sysctl: sandbox.Sysctls, CgroupsPath: c.Cgroup,
		},
	}
	if c.Cgroup != "" {
		spec.Linux.Resources = InitialResources(c.Config.GetLinux().GetResources())
	}
	if err := h.addMounts(spec, sandbox, c); err != nil {
		return nil, err
	}
	if err := h.addDevices(spec, c.Config); err != nil {
		return nil, err
	}
	if err := h.confine(spec, security); err != nil {
		return nil, err
	}
	if err := h.addCDIDevices(spec, c.Config); err != nil {
		return nil, err
	}
	if h.Rootless && spec.Linux.Resources != nil {
		// Only root can filter devices, and a user namespace can make none.
		spec.Linux.Resources.Devices = nil
	}
	return spec, nil
}

func (h Host) process(sandbox Sandbox, c Container) (*specs.Process, error) {
	args := command(c.Config, c.Image)
	if len(args) == 0 {
		return nil, errors.New("no command specified: neither the container nor its image has one")
	}
	user, err := resolveUser(c.Rootfs, c.Config.GetLinux().GetSecurityContext())
	if err != nil {
		return nil, err
	}
	if err := h.checkMapped(user); err != nil {
		return nil, err
	}
	return &specs.Process{
		Terminal: c.Config.Tty, User: user, Args: args, Env: environment(sandbox, c),
		Cwd:         rooted(cmp.Or(c.Config.WorkingDir, c.Image.WorkingDir)),
		Rlimits:     []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: h.OpenFiles, Hard: h.OpenFiles}},
		OOMScoreAdj: new(max(int(c.Config.GetLinux().GetResources().GetOomScoreAdj()), h.MinOOMScore)),
	}, nil
}

func rooted(path string) string { return "/" + strings.TrimPrefix(path, "/") }

// command drops the image's arguments too if the container has a command.
func command(config *runtimeapi.ContainerConfig, image imagespec.ImageConfig) []string {
	if len(config.Command) > 0 {
		return slices.Concat(config.Command, config.Args)
	}
	entrypoint, args := image.Entrypoint, config.Args
	if slices.Equal(entrypoint, []string{""}) { // A Dockerfile clears its parent's so.
		entrypoint = nil
	}
	if len(args) == 0 {
		args = image.Cmd
	}
	return slices.Concat(entrypoint, args)
}

// environment has each name once, in the place where it first came.
func environment(sandbox Sandbox, c Container) []string {
	entries := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	if c.Config.Tty {
		entries = append(entries, "TERM=xterm")
	}
	entries = append(append(entries, "HOSTNAME="+sandbox.Hostname), c.Image.Env...)
	for _, variable := range c.Config.Envs {
		entries = append(entries, variable.Key+"="+string(variable.Value))
	}
	var env []string
	places := map[string]int{}
	for _, entry := range entries {
		name, _, valid := strings.Cut(entry, "=")
		if place, seen := places[name]; seen && valid {
			env[place] = entry
		} else if valid {
			places[name], env = len(env), append(env, entry)
		}
	}
	return env
}

func (h Host) namespaces(sandbox Sandbox, c Container) []specs.LinuxNamespace {
	security := c.Config.GetLinux().GetSecurityContext()
	paths := maps.Clone(sandbox.Namespaces)
	if paths == nil {
		paths = map[specs.LinuxNamespaceType]string{}
	}
	// An empty path asks for a new namespace.
	paths[specs.MountNamespace] = ""
	switch security.GetNamespaceOptions().GetPid() {
	case runtimeapi.NamespaceMode_CONTAINER:
		paths[specs.PIDNamespace] = ""
	case runtimeapi.NamespaceMode_TARGET:
		paths[specs.PIDNamespace] = c.TargetPIDs
	}
	if h.Unified && !security.GetPrivileged() {
		paths[specs.CgroupNamespace] = ""
	}
	var namespaces []specs.LinuxNamespace
	for _, kind := range slices.Sorted(maps.Keys(paths)) {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: kind, Path: paths[kind]})
	}
	return namespaces
}

func hasNamespace(spec *specs.Spec, kind specs.LinuxNamespaceType) bool {
	return slices.ContainsFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == kind })
}
