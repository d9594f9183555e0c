package hostsetup

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/component-helpers/node/util/sysctl"
)

// Kernel reads and sets the kernel's settings.
type Kernel struct {
	// Root holds proc and sys. It is "/" outside tests.
	Root string
}

type tunable struct {
	name  string
	value int
}

// tunables let pods' limits and the OOM killer deal with a lack of memory, reboot a
// machine whose kernel is broken, and leave room for a keyring in each container.
func tunables() []tunable {
	return []tunable{
		{sysctl.VMOvercommitMemory, sysctl.VMOvercommitMemoryAlways},
		{sysctl.VMPanicOnOOM, sysctl.VMPanicOnOOMInvokeOOMKiller},
		{sysctl.KernelPanic, sysctl.KernelPanicRebootTimeout},
		{sysctl.KernelPanicOnOops, sysctl.KernelPanicOnOopsAlways},
		{sysctl.RootMaxKeys, sysctl.RootMaxKeysSetting},
		{sysctl.RootMaxBytes, sysctl.RootMaxBytesSetting},
	}
}

func (t tunable) String() string { return strings.ReplaceAll(t.name, "/", ".") }

func (k Kernel) path(t tunable) string { return filepath.Join(k.Root, "proc/sys", t.name) }

// differing returns the current value of a tunable if it is not the wanted one. A
// kernel that lacks a setting, as one without keyrings does, needs no value for it.
func (k Kernel) differing(t tunable) (string, error) {
	text, err := os.ReadFile(k.path(t))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if value, _, _ := strings.Cut(string(text), "\n"); value != strconv.Itoa(t.value) {
		return value, err
	}
	return "", nil
}

// CheckSysctls names each sysctl that lacks the kubelet's value, and changes nothing.
func (k Kernel) CheckSysctls() error {
	var errs []error
	for _, t := range tunables() {
		value, err := k.differing(t)
		if value != "" {
			err = fmt.Errorf("the sysctl %v is %s, and a node needs %d", t, value, t.value)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("protectKernelDefaults: %w", err))
		}
	}
	return errors.Join(errs...)
}

// SetSysctls gives each sysctl the kubelet's value. One that fails does not stop the rest.
func (k Kernel) SetSysctls(log *slog.Logger) error {
	var errs []error
	for _, t := range tunables() {
		value, err := k.differing(t)
		if value != "" {
			if err = k.write(t); err == nil {
				log.Info("set a sysctl", "name", t.String(), "was", value, "now", t.value)
			}
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("setting the sysctl %v to %d: %w", t, t.value, err))
		}
	}
	return errors.Join(errs...)
}

func (k Kernel) write(t tunable) error {
	file, err := os.OpenFile(k.path(t), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, t.value)
	return errors.Join(err, file.Close())
}

// CheckCgroupV2 fails on a host whose controllers are on cgroup v1.
func (k Kernel) CheckCgroupV2() error {
	if _, err := os.Stat(filepath.Join(k.Root, "sys/fs/cgroup/cgroup.controllers")); err != nil {
		return errors.New("failCgroupV1: this host does not use cgroup v2; boot it with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1 to false")
	}
	return nil
}

// LimitOpenFiles sets both of the process's limits of open files.
func LimitOpenFiles(most uint64) error {
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: most, Max: most})
}
