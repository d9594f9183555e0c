//go:build linux

package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

var defaultCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// confine applies a security context, of which a privileged container keeps only NoNewPrivs.
func (h Host) confine(spec *specs.Spec, security *runtimeapi.LinuxContainerSecurityContext) (err error) {
	granted := h.capabilities(security)
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted}
	spec.Process.NoNewPrivileges = security.GetNoNewPrivs()
	if security.GetPrivileged() {
		return nil
	}
	if h.SELinux && security.GetSelinuxOptions() != nil {
		return errors.New("seLinuxOptions: the oci backend cannot give a container an SELinux label")
	}
	spec.Linux.MaskedPaths = append(spec.Linux.MaskedPaths, security.GetMaskedPaths()...)
	spec.Linux.ReadonlyPaths = security.GetReadonlyPaths()
	if spec.Process.ApparmorProfile, err = h.appArmorProfile(security.GetApparmor()); err != nil {
		return err
	}
	spec.Linux.Seccomp, err = seccompFilter(spec, security.GetSeccomp())
	return err
}

// capabilities applies add ALL, drop ALL, the other adds and the other drops, in that order.
func (h Host) capabilities(security *runtimeapi.LinuxContainerSecurityContext) []string {
	if security.GetPrivileged() {
		return h.Capabilities
	}
	names := func(list []string, capability string) bool {
		return slices.ContainsFunc(list, func(name string) bool { return "CAP_"+strings.ToUpper(name) == capability })
	}
	const all = "CAP_ALL"
	add, drop := security.GetCapabilities().GetAddCapabilities(), security.GetCapabilities().GetDropCapabilities()
	var granted []string
	for _, capability := range h.Capabilities {
		inBase := (slices.Contains(defaultCapabilities, capability) || names(add, all)) && !names(drop, all)
		if (inBase || names(add, capability)) && !names(drop, capability) {
			granted = append(granted, capability)
		}
	}
	return granted
}

// seccompFilter needs the spec's capabilities, which the default filter follows.
func seccompFilter(spec *specs.Spec, profile *runtimeapi.SecurityProfile) (*specs.LinuxSeccomp, error) {
	if profile == nil || profile.ProfileType == runtimeapi.SecurityProfile_Unconfined {
		return nil, nil
	}
	if profile.ProfileType == runtimeapi.SecurityProfile_RuntimeDefault {
		return seccomp.GetDefaultProfile(spec)
	}
	text, err := os.ReadFile(profile.LocalhostRef)
	if err != nil {
		return nil, fmt.Errorf("cannot load seccomp profile: %w", err)
	}
	var filter specs.LinuxSeccomp
	if err := json.Unmarshal(text, &filter); err != nil {
		return nil, fmt.Errorf("seccomp profile %s: %w", profile.LocalhostRef, err)
	}
	// A runtime takes an empty filter for none.
	if filter.DefaultAction == "" {
		return nil, fmt.Errorf("seccomp profile %s has no defaultAction", profile.LocalhostRef)
	}
	return &filter, nil
}
