//go:build linux

package service

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"k8s.io/component-helpers/node/util/sysctl"

	"github.com/keelet/keelet/internal/backends/oci/bundle"
)

// namespaceOf returns "" for a setting of the whole machine.
func namespaceOf(name string) specs.LinuxNamespaceType {
	switch namespace, _, _ := sysctl.GetNamespace(name); namespace {
	case sysctl.NetNamespace:
		return specs.NetworkNamespace
	case sysctl.IPCNamespace:
		return specs.IPCNamespace
	}
	if name == "kernel.domainname" {
		return specs.UTSNamespace
	}
	return ""
}

func ipcSysctls(all map[string]string) map[string]string {
	selected := maps.Clone(all)
	maps.DeleteFunc(selected, func(name, _ string) bool { return namespaceOf(name) != specs.IPCNamespace })
	return selected
}

// setSysctls also sets the host name. As with containerd, any user in a pod's own network may
// use a low port, and ping.
func (s *Service) setSysctls(shared bundle.Sandbox, wanted map[string]string) error {
	settings := map[string]string{}
	if _, own := shared.Namespaces[specs.NetworkNamespace]; own {
		settings["net.ipv4.ip_unprivileged_port_start"] = "0"
		if shared.GIDs == nil {
			settings["net.ipv4.ping_group_range"] = s.host.PingGroups()
		}
	}
	maps.Copy(settings, wanted)
	return within(shared, func() error {
		if _, own := shared.Namespaces[specs.UTSNamespace]; own {
			if err := unix.Sethostname([]byte(shared.Hostname)); err != nil {
				return fmt.Errorf("setting the host name %q: %w", shared.Hostname, err)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			if _, setInside := shared.Sysctls[name]; setInside {
				continue
			}
			if err := setSysctl(shared, name, settings[name]); err != nil {
				return fmt.Errorf("sysctl %q: %w", name, err)
			}
		}
		return nil
	})
}

// setSysctl checks again what admission has, since a mistake would change the host.
func setSysctl(shared bundle.Sandbox, name, value string) error {
	// A slash stands for a dot within a name, such as an interface's.
	file := strings.NewReplacer(".", "/", "/", ".").Replace(name)
	if _, own := shared.Namespaces[namespaceOf(name)]; !own || filepath.Clean(file) != file {
		return errors.New("it belongs to no namespace of the pod's own")
	}
	return os.WriteFile(filepath.Join("/proc/sys", file), []byte(value), 0)
}
