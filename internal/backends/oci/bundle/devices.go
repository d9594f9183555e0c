//go:build linux

package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

// addDevices denies all but those asked for. The runtime adds /dev/null and its like.
func (h Host) addDevices(spec *specs.Spec, config *runtimeapi.ContainerConfig) error {
	privileged := config.GetLinux().GetSecurityContext().GetPrivileged()
	rules := []specs.LinuxDeviceCgroup{{Allow: privileged, Access: "rwm"}}
	if privileged {
		spec.Linux.Devices = devicesAt("/dev", "/dev")
	}
	for _, wanted := range config.Devices {
		source, err := filepath.EvalSymlinks(wanted.HostPath)
		if err != nil {
			return fmt.Errorf("the device for %s: %w", wanted.ContainerPath, err)
		}
		found := devicesAt(source, wanted.ContainerPath)
		if len(found) == 0 {
			return fmt.Errorf("%s is not a device, and holds none", wanted.HostPath)
		}
		for _, d := range found {
			spec.Linux.Devices = append(slices.DeleteFunc(spec.Linux.Devices, func(old specs.LinuxDevice) bool { return old.Path == d.Path }), d)
			rules = append(rules, specs.LinuxDeviceCgroup{Allow: true, Type: d.Type, Major: &d.Major, Minor: &d.Minor, Access: wanted.Permissions})
		}
	}
	if spec.Linux.Resources != nil {
		spec.Linux.Resources.Devices = rules
	}
	return nil
}

// devicesAt returns the device at a path of the host's, or those below it.
func devicesAt(hostPath, containerPath string) (devices []specs.LinuxDevice) {
	// Devices come and go meanwhile, and an ordinary user cannot see all.
	_ = filepath.WalkDir(hostPath, func(path string, entry fs.DirEntry, _ error) error {
		// A container has its own of these.
		if hostPath == "/dev" && slices.Contains([]string{"/dev/pts", "/dev/shm", "/dev/mqueue", "/dev/console", "/dev/ptmx"}, path) {
			return skip(entry)
		}
		if entry == nil || entry.Type()&fs.ModeDevice == 0 {
			return nil
		}
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil {
			return nil //nolint:nilerr // It has just gone.
		}
		device := specs.LinuxDevice{
			Path: containerPath + strings.TrimPrefix(path, hostPath), Type: "b",
			Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
			FileMode: new(fs.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
		}
		if entry.Type()&fs.ModeCharDevice != 0 {
			device.Type = "c"
		}
		devices = append(devices, device)
		return nil
	})
	return devices
}

func skip(entry fs.DirEntry) error {
	if entry != nil && entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// addCDIDevices reads the specs anew each time, since a DRA driver writes one just before.
func (h Host) addCDIDevices(spec *specs.Spec, config *runtimeapi.ContainerConfig) error {
	_, names, err := cdi.ParseAnnotations(config.Annotations)
	if err != nil {
		return err
	}
	for _, device := range config.CDIDevices {
		if !slices.Contains(names, device.Name) {
			names = append(names, device.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	// Another vendor's bad spec must not stop this container.
	cache, _ := cdi.NewCache(cdi.WithSpecDirs(h.CDIDirs...), cdi.WithAutoRefresh(false))
	if _, err := cache.InjectDevices(spec, names...); err != nil {
		return errors.Join(fmt.Errorf("CDI device injection failed: %w", err), cache.Refresh())
	}
	return nil
}
