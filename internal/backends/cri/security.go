package cri

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
)

func podSecurity(pod *v1.Pod) *v1.PodSecurityContext {
	return cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
}

func ownSecurity(c *v1.Container) *v1.SecurityContext {
	return cmp.Or(c.SecurityContext, &v1.SecurityContext{})
}

func (b *Backend) sandboxSecurity(pod *v1.Pod, users *runtimeapi.UserNamespace) *runtimeapi.LinuxSandboxSecurityContext {
	wanted := podSecurity(pod)
	security := &runtimeapi.LinuxSandboxSecurityContext{
		NamespaceOptions:         namespaces(pod, users),
		SelinuxOptions:           selinuxOptions(wanted.SELinuxOptions),
		SupplementalGroups:       supplementalGroups(pod),
		SupplementalGroupsPolicy: groupsPolicy(pod),
	}
	if b.confinesSandbox(pod) {
		security.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}
	}
	// Runtimes refuse a group without a user.
	if wanted.RunAsUser != nil {
		security.RunAsUser, security.RunAsGroup = int64Value(wanted.RunAsUser), int64Value(wanted.RunAsGroup)
	}
	for _, c := range podspec.Containers(pod) {
		security.Privileged = security.Privileged || ptr.Deref(ownSecurity(c).Privileged, false)
	}
	return security
}

// confinesSandbox reports whether the sandbox's own process gets a seccomp filter.
// Even with UnconfinedSandboxes it does, if a container can see it or has a filter itself.
func (b *Backend) confinesSandbox(pod *v1.Pod) bool {
	return !b.opts.UnconfinedSandboxes || b.opts.SeccompDefault || podSecurity(pod).SeccompProfile != nil ||
		namespaces(pod, nil).Pid != runtimeapi.NamespaceMode_CONTAINER ||
		slices.ContainsFunc(podspec.Containers(pod), func(c *v1.Container) bool { return ownSecurity(c).SeccompProfile != nil })
}

func (b *Backend) containerSecurity(spec backend.ContainerSpec, users *runtimeapi.UserNamespace) (*runtimeapi.LinuxContainerSecurityContext, error) {
	pod := spec.Sandbox.Pod
	own, inherited := ownSecurity(spec.Container), podSecurity(pod)
	security := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions:         namespaces(pod, users),
		Privileged:               ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:           ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:               !ptr.Deref(own.AllowPrivilegeEscalation, true),
		SelinuxOptions:           selinuxOptions(cmp.Or(own.SELinuxOptions, inherited.SELinuxOptions)),
		RunAsUser:                int64Value(cmp.Or(own.RunAsUser, inherited.RunAsUser, spec.Image.UID)),
		RunAsGroup:               int64Value(cmp.Or(own.RunAsGroup, inherited.RunAsGroup)),
		SupplementalGroups:       supplementalGroups(pod),
		SupplementalGroupsPolicy: groupsPolicy(pod),
	}
	if security.RunAsUser == nil {
		if ptr.Deref(cmp.Or(own.RunAsNonRoot, inherited.RunAsNonRoot), false) {
			// The agent has checked every user that it knows.
			return nil, backend.Errorf(backend.ErrPermanent, "container has runAsNonRoot and its image's user is not known: set runAsUser")
		}
		security.RunAsUsername = spec.Image.Username
	}
	if wanted := own.Capabilities; wanted != nil {
		security.Capabilities = &runtimeapi.Capability{AddCapabilities: capabilities(wanted.Add), DropCapabilities: capabilities(wanted.Drop)}
	}
	if ptr.Deref(own.ProcMount, v1.DefaultProcMount) != v1.UnmaskedProcMount {
		security.MaskedPaths = b.machine.maskedPaths
		security.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	var err error
	if security.Seccomp, err = b.seccomp(cmp.Or(own.SeccompProfile, inherited.SeccompProfile)); err != nil {
		return nil, err
	}
	// An ephemeral container comes after admission.
	if err := b.checkAppArmor(pod, spec.Container); err != nil {
		return nil, backend.Errorf(backend.ErrPermanent, "%s", err)
	}
	if profile := appArmorProfile(pod, spec.Container); profile != nil {
		security.Apparmor, err = securityProfile("appArmorProfile", string(profile.Type), profile.LocalhostProfile)
		security.ApparmorProfile = legacyAppArmor(profile) //nolint:staticcheck // containerd 1.6 and CRI-O before 1.30 read it.
	}
	return security, err
}

func namespaces(pod *v1.Pod, users *runtimeapi.UserNamespace) *runtimeapi.NamespaceOption {
	options := &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER, UsernsOptions: users}
	if pod.Spec.HostNetwork {
		options.Network = runtimeapi.NamespaceMode_NODE
	}
	if pod.Spec.HostIPC {
		options.Ipc = runtimeapi.NamespaceMode_NODE
	}
	if pod.Spec.HostPID {
		options.Pid = runtimeapi.NamespaceMode_NODE
	} else if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		options.Pid = runtimeapi.NamespaceMode_POD
	}
	return options
}

func supplementalGroups(pod *v1.Pod) []int64 {
	security := podSecurity(pod)
	if security.FSGroup == nil {
		return security.SupplementalGroups
	}
	return append([]int64{*security.FSGroup}, security.SupplementalGroups...)
}

func groupsPolicy(pod *v1.Pod) runtimeapi.SupplementalGroupsPolicy {
	if ptr.Deref(podSecurity(pod).SupplementalGroupsPolicy, v1.SupplementalGroupsPolicyMerge) == v1.SupplementalGroupsPolicyMerge {
		return runtimeapi.SupplementalGroupsPolicy_Merge
	}
	return runtimeapi.SupplementalGroupsPolicy_Strict
}

func (b *Backend) seccomp(profile *v1.SeccompProfile) (*runtimeapi.SecurityProfile, error) {
	if profile == nil {
		profile = &v1.SeccompProfile{Type: v1.SeccompProfileTypeUnconfined}
		if b.opts.SeccompDefault {
			profile.Type = v1.SeccompProfileTypeRuntimeDefault
		}
	}
	result, err := securityProfile("seccompProfile", string(profile.Type), profile.LocalhostProfile)
	if err != nil || result.LocalhostRef == "" {
		return result, err
	}
	if !filepath.IsLocal(result.LocalhostRef) {
		return nil, backend.Errorf(backend.ErrPermanent, "seccompProfile.localhostProfile %q leads out of the profile directory", result.LocalhostRef)
	}
	result.LocalhostRef = filepath.Join(b.opts.RootDir, "seccomp", result.LocalhostRef)
	return result, nil
}

// securityProfile converts a seccomp or AppArmor profile. The API and CRI give
// their types the same names.
func securityProfile(field, kind string, localhost *string) (*runtimeapi.SecurityProfile, error) {
	value, known := runtimeapi.SecurityProfile_ProfileType_value[kind]
	if !known {
		return nil, backend.Errorf(backend.ErrPermanent, "%s.type %q is not known", field, kind)
	}
	profile := &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_ProfileType(value)}
	if profile.ProfileType == runtimeapi.SecurityProfile_Localhost {
		profile.LocalhostRef = ptr.Deref(localhost, "")
		if strings.TrimSpace(profile.LocalhostRef) == "" {
			return nil, backend.Errorf(backend.ErrPermanent, "%s.localhostProfile is required for the type Localhost", field)
		}
	}
	return profile, nil
}

// appArmorProfile returns the container's own, else its annotation's, else the pod's.
func appArmorProfile(pod *v1.Pod, c *v1.Container) *v1.AppArmorProfile {
	if own := ownSecurity(c).AppArmorProfile; own != nil {
		return own
	}
	annotation := pod.Annotations[v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name]
	if name, ok := strings.CutPrefix(annotation, v1.DeprecatedAppArmorBetaProfileNamePrefix); ok {
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	}
	switch annotation {
	case v1.DeprecatedAppArmorBetaProfileRuntimeDefault:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeRuntimeDefault}
	case v1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}
	}
	return podSecurity(pod).AppArmorProfile
}

func legacyAppArmor(profile *v1.AppArmorProfile) string {
	switch profile.Type {
	case v1.AppArmorProfileTypeLocalhost:
		return v1.DeprecatedAppArmorBetaProfileNamePrefix + ptr.Deref(profile.LocalhostProfile, "")
	case v1.AppArmorProfileTypeUnconfined:
		return v1.DeprecatedAppArmorBetaProfileNameUnconfined
	}
	return v1.DeprecatedAppArmorBetaProfileRuntimeDefault
}

func (b *Backend) checkAppArmor(pod *v1.Pod, c *v1.Container) error {
	if profile := appArmorProfile(pod, c); profile == nil || profile.Type == v1.AppArmorProfileTypeUnconfined || b.machine.appArmor {
		return nil
	}
	return backend.Errorf(backend.ErrPermanent,
		"Cannot enforce AppArmor: container %q has an appArmorProfile, and AppArmor is not enabled on the host", c.Name).WithReason(reasonAppArmor)
}

func selinuxOptions(options *v1.SELinuxOptions) *runtimeapi.SELinuxOption {
	if options == nil {
		return nil
	}
	return &runtimeapi.SELinuxOption{User: options.User, Role: options.Role, Type: options.Type, Level: options.Level}
}

func capabilities(wanted []v1.Capability) []string {
	names := make([]string, len(wanted))
	for i, capability := range wanted {
		names[i] = string(capability)
	}
	return names
}

func int64Value(value *int64) *runtimeapi.Int64Value {
	if value == nil {
		return nil
	}
	return &runtimeapi.Int64Value{Value: *value}
}
