package manifest

import (
	"math"
	"net/netip"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	sysctlhelper "k8s.io/component-helpers/node/util/sysctl"
)

// podSpec checks a defaulted spec. Claims are volumes that a controller adds.
func (c *checker) podSpec(at path, spec *v1.PodSpec, claims []string) {
	c.optional(at.field("restartPolicy"), string(spec.RestartPolicy),
		among(v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever))
	if spec.ActiveDeadlineSeconds != nil {
		c.between(at.field("activeDeadlineSeconds"), *spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	}
	c.optional(at.field("serviceAccountName"), spec.ServiceAccountName, validation.IsDNS1123Subdomain)
	c.optional(at.field("runtimeClassName"), deref(spec.RuntimeClassName), validation.IsDNS1123Subdomain)
	c.optional(at.field("priorityClassName"), spec.PriorityClassName, validation.IsDNS1123Subdomain)
	c.optional(at.field("nodeName"), spec.NodeName, validation.IsDNS1123Subdomain)
	c.labels(at.field("nodeSelector"), spec.NodeSelector)
	if spec.OS != nil {
		c.required(at.field("os.name"), string(spec.OS.Name), among(v1.Linux, v1.Windows))
	}
	if spec.HostPID && deref(spec.ShareProcessNamespace) {
		c.errorf(at.field("shareProcessNamespace"), "cannot be combined with hostPID")
	}
	c.userNamespace(at, spec)
	for i, gate := range spec.ReadinessGates {
		c.required(at.field("readinessGates").index(i).field("conditionType"), string(gate.ConditionType), content.IsLabelKey)
	}
	for _, ref := range References(spec) {
		c.required(at.field(ref.Field), ref.Name)
		// A volume may give a name that no object can have, and then works only if it is optional.
		if !ref.Optional || !strings.HasPrefix(ref.Field, "volumes") {
			c.optional(at.field(ref.Field), ref.Name, validation.IsDNS1123Subdomain)
		}
	}
	if spec.Resources != nil {
		c.podResources(at, spec)
	}
	c.naming(at, spec)
	c.podSecurity(at.field("securityContext"), spec)
	c.volumes(at.field("volumes"), spec.Volumes)
	c.containers(at, spec, volumesOf(spec, claims))
}

// userNamespace checks what a pod can use only with, or only without, a user namespace of its own.
func (c *checker) userNamespace(at path, spec *v1.PodSpec) {
	own := spec.HostUsers != nil && !*spec.HostUsers
	if own && (spec.HostNetwork || spec.HostPID || spec.HostIPC) {
		c.errorf(at.field("hostUsers"), "cannot be false with hostNetwork, hostPID or hostIPC")
	}
	for field, container := range Containers(spec) {
		if own && len(container.VolumeDevices) > 0 {
			c.errorf(at.field(field).field("volumeDevices"), "not allowed when hostUsers is false")
		}
		if !own && deref(deref(container.SecurityContext).ProcMount) == v1.UnmaskedProcMount {
			c.errorf(at.field(field).field("securityContext.procMount"), "Unmasked needs hostUsers: false")
		}
	}
}

func (c *checker) containers(at path, spec *v1.PodSpec, volumes podVolumes) {
	if len(spec.Containers) == 0 {
		c.errorf(at.field("containers"), "a pod needs at least one container")
	}
	names, hostPorts := map[string]path{}, map[string]path{}
	for field, container := range Containers(spec) {
		at := at.field(field)
		c.unique(at.field("name"), container.Name, names)
		c.container(at, container, spec)
		c.volumeUses(at, container, volumes)
		if !strings.HasPrefix(field, "init") {
			c.ports(at.field("ports"), container.Ports, spec.HostNetwork, hostPorts)
			continue
		}
		// The API server lets an init container's hostPort differ from its containerPort.
		c.ports(at.field("ports"), container.Ports, false, map[string]path{})
		if deref(container.RestartPolicy) != v1.ContainerRestartPolicyAlways {
			c.plainInitContainer(at, container)
		}
	}
}

func (c *checker) plainInitContainer(at path, container *v1.Container) {
	refuse := func(set bool, name string) {
		if set {
			c.errorf(at.field(name), "an init container may have this only as a sidecar (restartPolicy: Always)")
		}
	}
	refuse(container.Lifecycle != nil, "lifecycle")
	refuse(container.StartupProbe != nil, "startupProbe")
	refuse(container.LivenessProbe != nil, "livenessProbe")
	refuse(container.ReadinessProbe != nil, "readinessProbe")
}

func isIP(value string) []string {
	if address, err := netip.ParseAddr(value); err != nil || address.Zone() != "" {
		return []string{"must be an IP address"}
	}
	return nil
}

// isPlainIP is for the addresses of /etc/hosts and /etc/resolv.conf.
func isPlainIP(value string) []string {
	if address, err := netip.ParseAddr(value); err == nil && address.Is4In6() {
		return []string{"must not be an IPv4 address written as IPv6"}
	}
	return isIP(value)
}

func isSearchDomain(value string) []string {
	if value == "." {
		return nil
	}
	return validation.IsDNS1123SubdomainWithUnderscore(strings.TrimSuffix(value, "."))
}

// naming checks what goes into the hostname, /etc/hosts and /etc/resolv.conf.
func (c *checker) naming(at path, spec *v1.PodSpec) {
	c.optional(at.field("hostname"), spec.Hostname, validation.IsDNS1123Label)
	c.optional(at.field("subdomain"), spec.Subdomain, validation.IsDNS1123Label)
	if name, at := spec.HostnameOverride, at.field("hostnameOverride"); name != nil {
		c.required(at, *name, validation.IsDNS1123Subdomain, noLongerThan(64))
		if spec.HostNetwork || deref(spec.SetHostnameAsFQDN) {
			c.errorf(at, "cannot be combined with hostNetwork or setHostnameAsFQDN")
		}
	}
	for i, alias := range spec.HostAliases {
		at := at.field("hostAliases").index(i)
		c.required(at.field("ip"), alias.IP, isPlainIP)
		for j, name := range alias.Hostnames {
			c.required(at.field("hostnames").index(j), name, validation.IsDNS1123Subdomain)
		}
	}
	c.optional(at.field("dnsPolicy"), string(spec.DNSPolicy),
		among(v1.DNSClusterFirst, v1.DNSClusterFirstWithHostNet, v1.DNSDefault, v1.DNSNone))
	dns, at := deref(spec.DNSConfig), at.field("dnsConfig")
	if spec.DNSPolicy == v1.DNSNone && len(dns.Nameservers) == 0 {
		c.errorf(at.field("nameservers"), "required when dnsPolicy is None")
	}
	if len(dns.Nameservers) > 3 {
		c.errorf(at.field("nameservers"), "may name at most 3 servers")
	}
	for i, server := range dns.Nameservers {
		c.required(at.field("nameservers").index(i), server, isPlainIP)
	}
	for i, domain := range dns.Searches {
		c.required(at.field("searches").index(i), domain, isSearchDomain)
	}
	for i, option := range dns.Options {
		c.required(at.field("options").index(i).field("name"), option.Name)
	}
}

func (c *checker) podSecurity(at path, spec *v1.PodSpec) {
	s := spec.SecurityContext
	c.id(at.field("runAsUser"), s.RunAsUser)
	c.id(at.field("runAsGroup"), s.RunAsGroup)
	c.id(at.field("fsGroup"), s.FSGroup)
	for i := range s.SupplementalGroups {
		c.id(at.field("supplementalGroups").index(i), &s.SupplementalGroups[i])
	}
	ifSet(c, at.field("fsGroupChangePolicy"), s.FSGroupChangePolicy, among(v1.FSGroupChangeAlways, v1.FSGroupChangeOnRootMismatch))
	ifSet(c, at.field("supplementalGroupsPolicy"), s.SupplementalGroupsPolicy, among(v1.SupplementalGroupsPolicyMerge, v1.SupplementalGroupsPolicyStrict))
	ifSet(c, at.field("seLinuxChangePolicy"), s.SELinuxChangePolicy, among(v1.SELinuxChangePolicyRecursive, v1.SELinuxChangePolicyMountOption))
	seen := map[string]path{}
	for i, sysctl := range s.Sysctls {
		at := at.field("sysctls").index(i).field("name")
		c.required(at, sysctl.Name, isSysctlName, noLongerThan(253))
		c.unique(at, sysctl.Name, seen)
		switch namespace, _, _ := sysctlhelper.GetNamespace(sysctl.Name); {
		case namespace == sysctlhelper.NetNamespace && spec.HostNetwork:
			c.errorf(at, "a sysctl of the network is not allowed with hostNetwork")
		case namespace == sysctlhelper.IPCNamespace && spec.HostIPC:
			c.errorf(at, "a sysctl of IPC is not allowed with hostIPC")
		}
	}
	c.profiles(at, s.SeccompProfile, s.AppArmorProfile)
}

var sysctlWord = regexp.MustCompile(`^[a-z0-9]$|^[a-z0-9][-_a-z0-9]*[a-z0-9]$`)

func isSysctlName(name string) []string {
	for word := range strings.SplitSeq(strings.ReplaceAll(name, "/", "."), ".") {
		if !sysctlWord.MatchString(word) {
			return []string{"must be words of lower-case letters, digits and inner '-' or '_', joined by '.' or '/'"}
		}
	}
	return nil
}

func (c *checker) containerSecurity(at path, s *v1.SecurityContext) {
	c.id(at.field("runAsUser"), s.RunAsUser)
	c.id(at.field("runAsGroup"), s.RunAsGroup)
	ifSet(c, at.field("procMount"), s.ProcMount, among(v1.DefaultProcMount, v1.UnmaskedProcMount))
	if deref(s.Privileged) && s.AllowPrivilegeEscalation != nil && !*s.AllowPrivilegeEscalation {
		c.errorf(at.field("allowPrivilegeEscalation"), "cannot be false in a privileged container")
	}
	c.profiles(at, s.SeccompProfile, s.AppArmorProfile)
}

func (c *checker) id(at path, id *int64) { c.between(at, deref(id), 0, math.MaxInt32) }

func (c *checker) profiles(at path, seccomp *v1.SeccompProfile, appArmor *v1.AppArmorProfile) {
	check := func(at path, kind string, file *string, rules ...rule) {
		c.required(at.field("type"), kind, among("RuntimeDefault", "Unconfined", "Localhost"))
		if kind == "Localhost" {
			c.required(at.field("localhostProfile"), deref(file), rules...)
		} else if file != nil {
			c.errorf(at.field("localhostProfile"), "allowed only with type Localhost")
		}
	}
	if seccomp != nil {
		check(at.field("seccompProfile"), string(seccomp.Type), seccomp.LocalhostProfile, isInnerPath)
	}
	if appArmor != nil {
		check(at.field("appArmorProfile"), string(appArmor.Type), appArmor.LocalhostProfile, isTrimmed)
	}
}
