//go:build linux

package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/sys/volume"
)

func (h Host) addMounts(spec *specs.Spec, sandbox Sandbox, c Container) error {
	binds := bindsOf(sandbox, c)
	for _, m := range h.systemMounts(spec, c.Config.GetLinux().GetSecurityContext().GetPrivileged()) {
		if hidden := isTaken(binds, m.Destination) || strings.HasPrefix(m.Destination, "/dev/") && isTaken(binds, "/dev"); !hidden {
			spec.Mounts = append(spec.Mounts, m)
		}
	}
	// A mount must follow those that it is inside of.
	slices.SortStableFunc(binds, func(a, b *runtimeapi.Mount) int { return depth(a.ContainerPath) - depth(b.ContainerPath) })
	for _, m := range binds {
		bind, err := bindMount(spec, m)
		if err != nil {
			return fmt.Errorf("mounting %s: %w", m.ContainerPath, err)
		}
		spec.Mounts = append(spec.Mounts, bind)
	}
	return nil
}

func depth(containerPath string) int { return strings.Count(path.Clean(containerPath), "/") }

func isTaken(mounts []*runtimeapi.Mount, containerPath string) bool {
	return slices.ContainsFunc(mounts, func(m *runtimeapi.Mount) bool { return path.Clean(m.ContainerPath) == containerPath })
}

// bindsOf returns the container's own mounts, and the sandbox's that those leave room for.
func bindsOf(sandbox Sandbox, c Container) []*runtimeapi.Mount {
	binds := slices.Clone(c.Config.Mounts)
	readOnly := c.Config.GetLinux().GetSecurityContext().GetReadonlyRootfs()
	for _, m := range []*runtimeapi.Mount{
		{ContainerPath: "/etc/hostname", HostPath: sandbox.HostnameFile, Readonly: readOnly},
		{ContainerPath: "/etc/resolv.conf", HostPath: sandbox.ResolvConf, Readonly: readOnly},
		{ContainerPath: "/dev/shm", HostPath: sandbox.Shm},
	} {
		if !isTaken(binds, m.ContainerPath) {
			binds = append(binds, m)
		}
	}
	return binds
}

// ImageVolumes returns the paths that an image declares as volumes, and that have no mount.
func ImageVolumes(config *runtimeapi.ContainerConfig, image imagespec.ImageConfig) (paths []string) {
	for declared := range image.Volumes {
		if declared = path.Join("/", declared); declared != "/" && !isTaken(config.Mounts, declared) {
			paths = append(paths, declared)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// systemMounts binds the host's where a user namespace may not mount its own.
func (h Host) systemMounts(spec *specs.Spec, privileged bool) []specs.Mount {
	access := "ro"
	if privileged {
		access = "rw"
	}
	mount := func(kind, destination string, owner specs.LinuxNamespaceType, options ...string) specs.Mount {
		if h.Rootless && owner != "" && !hasNamespace(spec, owner) {
			return specs.Mount{Type: "bind", Source: destination, Destination: destination, Options: append(options, "rbind")}
		}
		return specs.Mount{Type: kind, Source: kind, Destination: destination, Options: options}
	}
	terminals := mount("devpts", "/dev/pts", "", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620")
	if ttyGroup := uint32(5); isMapped(h.GIDs, ttyGroup) {
		terminals.Options = append(terminals.Options, fmt.Sprint("gid=", ttyGroup))
	}
	sys := mount("sysfs", "/sys", specs.NetworkNamespace, "nosuid", "noexec", "nodev", access)
	mounts := []specs.Mount{
		mount("proc", "/proc", specs.PIDNamespace, "nosuid", "noexec", "nodev"),
		mount("tmpfs", "/dev", "", "nosuid", "strictatime", "mode=755", "size=65536k"),
		terminals, sys,
	}
	if _, err := os.Stat("/dev/mqueue"); err == nil || !h.Rootless || hasNamespace(spec, specs.IPCNamespace) {
		mounts = append(mounts, mount("mqueue", "/dev/mqueue", specs.IPCNamespace, "nosuid", "noexec", "nodev"))
	}
	if sys.Type == "bind" && !privileged {
		// The host's cgroups came with /sys, and the user's own are writable there.
		spec.Linux.MaskedPaths = append(spec.Linux.MaskedPaths, "/sys/fs/cgroup")
	}
	if sys.Type == "bind" || h.Rootless && spec.Linux.CgroupsPath == "" {
		return mounts
	}
	cgroups := mount("cgroup", "/sys/fs/cgroup", "", "nosuid", "noexec", "nodev", "relatime", access)
	if h.Unified && !hasNamespace(spec, specs.CgroupNamespace) {
		// A mount in the host's cgroup namespace sets the options of the host's own mount too.
		cgroups.Options = append(cgroups.Options, h.CgroupOptions...)
	}
	return append(mounts, cgroups)
}

// bindMount makes a source that is missing, and gives the root the propagation that the mount needs.
func bindMount(spec *specs.Spec, m *runtimeapi.Mount) (specs.Mount, error) {
	if _, err := os.Stat(m.HostPath); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(m.HostPath, 0o755); err != nil {
			return specs.Mount{}, err
		}
	}
	source, err := filepath.EvalSymlinks(m.HostPath)
	if err != nil {
		return specs.Mount{}, err
	}
	propagation := "rprivate"
	switch m.Propagation {
	case runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL:
		propagation, err = "rshared", checkPropagation(source, "a shared", "shared:")
	case runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER:
		propagation, err = "rslave", checkPropagation(source, "a shared or slave", "shared:", "master:")
	}
	if propagation != "rprivate" && spec.Linux.RootfsPropagation != "rshared" {
		spec.Linux.RootfsPropagation = propagation
	}
	access := "rw"
	if m.RecursiveReadOnly {
		access = "rro"
	} else if m.Readonly {
		access = "ro"
	}
	return specs.Mount{
		Type: "bind", Source: source, Destination: m.ContainerPath,
		Options:     append([]string{"rbind", propagation, access}, m.MountOptions...),
		UIDMappings: IDMappings(m.UidMappings), GIDMappings: IDMappings(m.GidMappings),
	}, err
}

// checkPropagation fails unless the mount that holds a path has one of the tags.
func checkPropagation(source, kind string, tags ...string) error {
	nearest, err := volume.MountOf(source)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(tags, func(tag string) bool { return strings.Contains(nearest.Optional, tag) }) {
		return fmt.Errorf("path %q is mounted on %q but it is not %s mount", source, nearest.Mountpoint, kind)
	}
	return nil
}

// IDMappings converts the mappings of a user namespace.
func IDMappings(mappings []*runtimeapi.IDMapping) (converted []specs.LinuxIDMapping) {
	for _, m := range mappings {
		converted = append(converted, specs.LinuxIDMapping{ContainerID: m.ContainerId, HostID: m.HostId, Size: m.Length})
	}
	return converted
}
