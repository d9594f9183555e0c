package differ

import v1 "k8s.io/api/core/v1"

// seccompProfile is a file that each node has in its profile directory.
const seccompProfile = "allow.json"

// securityTraits vary the security contexts of a pod and its containers.
func securityTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"pod user", 20, func(p *podDraft, d dice) {
			s := p.security()
			// With a group and no user, the kubelet cannot start the sandbox.
			s.RunAsUser, s.RunAsGroup = new(pick[int64](d, 1000, 1000, 0, 65534)), optional[int64](d, 3000, 0)
		}},
		{"container user", 12, func(p *podDraft, d dice) {
			s := securityOf(p.anyContainer(d))
			s.RunAsUser, s.RunAsGroup = optional[int64](d, 1001, 1001, 0), optional[int64](d, 3001, 0)
		}},
		{"non-root", 5, func(p *podDraft, d dice) {
			p.security().RunAsNonRoot, securityOf(p.anyContainer(d)).RunAsNonRoot = optional(d, true, true, false), optional(d, true, false)
		}},
		{"fsGroup", 25, func(p *podDraft, d dice) {
			s := p.security()
			s.FSGroup, s.FSGroupChangePolicy = new(pick[int64](d, 2000, 2000, 0)), optional(d, v1.FSGroupChangeAlways, v1.FSGroupChangeOnRootMismatch)
		}},
		{"groups", 12, func(p *podDraft, d dice) {
			s := p.security()
			s.SupplementalGroups = some[int64](d, 4000, 2000, 0, 4000)
			s.SupplementalGroupsPolicy = optional(d, v1.SupplementalGroupsPolicyMerge, v1.SupplementalGroupsPolicyStrict)
		}},
		{"capabilities", 12, func(p *podDraft, d dice) {
			securityOf(p.anyContainer(d)).Capabilities = &v1.Capabilities{
				Add:  pick(d, nil, some[v1.Capability](d, "NET_ADMIN", "sys_ptrace", "CAP_NET_RAW", "UNKNOWN")),
				Drop: pick(d, nil, some[v1.Capability](d, "ALL", "CHOWN", "net_raw")),
			}
		}},
		{"privileges", 12, func(p *podDraft, d dice) {
			s := securityOf(p.anyContainer(d))
			s.Privileged, s.AllowPrivilegeEscalation = new(d.chance(40)), optional(d, true)
			if !*s.Privileged {
				s.AllowPrivilegeEscalation = optional(d, false, false, true)
			}
		}},
		{"read-only root", 8, func(p *podDraft, d dice) { securityOf(p.anyContainer(d)).ReadOnlyRootFilesystem = new(true) }},
		{"unmasked proc", 30, func(p *podDraft, d dice) {
			if p.pod.Spec.HostUsers != nil {
				securityOf(p.anyContainer(d)).ProcMount = new(v1.UnmaskedProcMount)
			}
		}},
		{"seccomp", 12, func(p *podDraft, d dice) {
			profiles := []v1.SeccompProfile{
				{Type: v1.SeccompProfileTypeRuntimeDefault}, {Type: v1.SeccompProfileTypeUnconfined},
				{Type: v1.SeccompProfileTypeLocalhost, LocalhostProfile: new(pick(d, seccompProfile, seccompProfile, "./"+seccompProfile, absent))},
			}
			p.security().SeccompProfile, securityOf(p.anyContainer(d)).SeccompProfile = optional(d, profiles...), optional(d, profiles...)
		}},
		{"AppArmor", 4, func(p *podDraft, d dice) {
			profile := &v1.AppArmorProfile{Type: pick(d, v1.AppArmorProfileTypeUnconfined, v1.AppArmorProfileTypeUnconfined, v1.AppArmorProfileTypeRuntimeDefault)}
			if d.chance(50) {
				p.security().AppArmorProfile = profile
			} else {
				securityOf(p.anyContainer(d)).AppArmorProfile = profile
			}
		}},
		{"SELinux", 5, func(p *podDraft, d dice) {
			p.security().SELinuxOptions = optional(d, v1.SELinuxOptions{Level: "s0:c1,c2"}, v1.SELinuxOptions{})
			securityOf(p.anyContainer(d)).SELinuxOptions = optional(d, v1.SELinuxOptions{Type: "spc_t", User: "system_u"})
		}},
		{"sysctls", 10, func(p *podDraft, d dice) {
			// Each is in a namespace of the pod, so none can change the machine.
			p.security().Sysctls = some(d,
				v1.Sysctl{Name: "kernel.shm_rmid_forced", Value: "1"}, v1.Sysctl{Name: "net/ipv4/tcp_syncookies", Value: "0"},
				v1.Sysctl{Name: "net.ipv4.ip_local_port_range", Value: "2000 3000"}, v1.Sysctl{Name: "net.ipv4.tcp_keepalive_time", Value: "600"},
				v1.Sysctl{Name: "net.ipv4.tcp_rmem", Value: "4096 8192 16384"}, v1.Sysctl{Name: "net.ipv4.tcp_fin_timeout", Value: "30"},
				v1.Sysctl{Name: "net.core.somaxconn", Value: "512"}, v1.Sysctl{Name: "kernel.msgmax", Value: "4096"})
		}},
	}
}

func (p *podDraft) security() *v1.PodSecurityContext {
	if p.pod.Spec.SecurityContext == nil {
		p.pod.Spec.SecurityContext = &v1.PodSecurityContext{}
	}
	return p.pod.Spec.SecurityContext
}

func securityOf(c *v1.Container) *v1.SecurityContext {
	if c.SecurityContext == nil {
		c.SecurityContext = &v1.SecurityContext{}
	}
	return c.SecurityContext
}
