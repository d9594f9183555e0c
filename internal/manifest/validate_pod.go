package manifest

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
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
	c.labels(at.field("nodeSelector"), spec.NodeSelector)
	if spec.OS != nil {
		c.required(at.field("os.name"), string(spec.OS.Name), among(v1.Linux, v1.Windows))
	}
	if spec.HostPID && deref(spec.ShareProcessNamespace) {
		c.errorf(at.field("shareProcessNamespace"), "cannot be combined with hostPID")
	}
	if spec.HostUsers != nil && !*spec.HostUsers && (spec.HostPID || spec.HostIPC) {
		c.errorf(at.field("hostUsers"), "cannot be false with hostPID or hostIPC")
	}
	for i, gate := range spec.ReadinessGates {
		c.required(at.field("readinessGates").index(i).field("conditionType"), string(gate.ConditionType), content.IsLabelKey)
	}
	for _, ref := range References(spec) {
		c.required(at.field(ref.Field), ref.Name, validation.IsDNS1123Subdomain)
	}
	if spec.Resources != nil {
		c.resources(at.field("resources"), spec.Resources)
	}
	c.naming(at, spec)
	c.podSecurity(at.field("securityContext"), spec.SecurityContext)
	c.containers(at, spec, append(c.volumes(at.field("volumes"), spec.Volumes), claims...))
}

func (c *checker) containers(at path, spec *v1.PodSpec, volumes []string) {
	if len(spec.Containers) == 0 {
		c.errorf(at.field("containers"), "a pod needs at least one container")
	}
	slices.Sort(volumes)
	names, hostPorts := map[string]path{}, map[string]path{}
	for field, container := range Containers(spec) {
		at := at.field(field)
		c.unique(at.field("name"), container.Name, names)
		c.container(at, container, spec)
		c.mounts(at, container, volumes)
		if !strings.HasPrefix(field, "init") {
			c.ports(at.field("ports"), container.Ports, spec.HostNetwork, hostPorts)
			continue
		}
		c.ports(at.field("ports"), container.Ports, spec.HostNetwork, map[string]path{})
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
	c.optional(at.field("hostnameOverride"), deref(spec.HostnameOverride), validation.IsDNS1123Subdomain)
	for i, alias := range spec.HostAliases {
		at := at.field("hostAliases").index(i)
		c.required(at.field("ip"), alias.IP, isIP)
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
		c.required(at.field("nameservers").index(i), server, isIP)
	}
	for i, domain := range dns.Searches {
		c.required(at.field("searches").index(i), domain, isSearchDomain)
	}
	for i, option := range dns.Options {
		c.required(at.field("options").index(i).field("name"), option.Name)
	}
}

func (c *checker) podSecurity(at path, s *v1.PodSecurityContext) {
	c.id(at.field("runAsUser"), s.RunAsUser)
	c.id(at.field("runAsGroup"), s.RunAsGroup)
	c.id(at.field("fsGroup"), s.FSGroup)
	for i := range s.SupplementalGroups {
		c.id(at.field("supplementalGroups").index(i), &s.SupplementalGroups[i])
	}
	c.optional(at.field("fsGroupChangePolicy"), string(deref(s.FSGroupChangePolicy)), among(v1.FSGroupChangeAlways, v1.FSGroupChangeOnRootMismatch))
	c.optional(at.field("supplementalGroupsPolicy"), string(deref(s.SupplementalGroupsPolicy)),
		among(v1.SupplementalGroupsPolicyMerge, v1.SupplementalGroupsPolicyStrict))
	seen := map[string]path{}
	for i, sysctl := range s.Sysctls {
		c.required(at.field("sysctls").index(i).field("name"), sysctl.Name)
		c.unique(at.field("sysctls").index(i).field("name"), sysctl.Name, seen)
	}
	c.profiles(at, s.SeccompProfile, s.AppArmorProfile)
}

func (c *checker) containerSecurity(at path, s *v1.SecurityContext) {
	c.id(at.field("runAsUser"), s.RunAsUser)
	c.id(at.field("runAsGroup"), s.RunAsGroup)
	c.optional(at.field("procMount"), string(deref(s.ProcMount)), among(v1.DefaultProcMount, v1.UnmaskedProcMount))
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
		check(at.field("appArmorProfile"), string(appArmor.Type), appArmor.LocalhostProfile)
	}
}

func isResourceName(name string) []string {
	standard := []string{"cpu", "memory", "ephemeral-storage"}
	if strings.Contains(name, "/") || strings.HasPrefix(name, v1.ResourceHugePagesPrefix) {
		return content.IsLabelKey(name)
	}
	if !slices.Contains(standard, name) {
		return []string{fmt.Sprintf("must be %s, hugepages-SIZE or DOMAIN/NAME%s", strings.Join(standard, ", "), suggestion(name, standard))}
	}
	return nil
}

func (c *checker) resources(at path, r *v1.ResourceRequirements) {
	// Defaulting has made a request of every limit.
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		request, requestAt := r.Requests[name], at.field("requests").key(string(name))
		limit, limited := r.Limits[name]
		limitAt := at.field("limits").key(string(name))
		switch {
		case !limited:
			c.required(requestAt, string(name), isResourceName)
		case c.unread[limitAt]:
			continue
		case limit.Sign() < 0:
			c.errorf(limitAt, "must not be negative")
			continue
		case request.Cmp(limit) > 0:
			c.errorf(requestAt, "%s is more than the limit of %s", &request, &limit)
		default:
			c.required(limitAt, string(name), isResourceName)
		}
		if request.Sign() < 0 {
			c.errorf(requestAt, "must not be negative")
		}
	}
}
