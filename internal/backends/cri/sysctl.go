package cri

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"

	"github.com/keelet/keelet/backend"
)

// isSafeSysctl reports whether a setting can affect no other pod.
func isSafeSysctl(name string) bool {
	if name == "kernel.shm_rmid_forced" {
		return true
	}
	ipv4, isIPv4 := strings.CutPrefix(name, "net.ipv4.")
	return isIPv4 && slices.Contains([]string{
		"ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start", "ping_group_range",
		"tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes", "tcp_keepalive_time", "tcp_notsent_lowat",
		"tcp_rmem", "tcp_slow_start_after_idle", "tcp_syncookies", "tcp_wmem",
	}, ipv4)
}

func checkSysctlPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if namespace, _, _ := sysctl.GetNamespace(pattern); namespace == sysctl.UnknownNamespace {
			return fmt.Errorf("allowed unsafe sysctl %q is not known to be namespaced", pattern)
		}
		if strings.Contains(strings.TrimSuffix(pattern, "*"), "*") {
			return fmt.Errorf("allowed unsafe sysctl %q may have a * only at its end", pattern)
		}
	}
	return nil
}

func checkDefaultSysctls(values map[string]string) error {
	for name := range values {
		if namespace, _, isPattern := sysctl.GetNamespace(name); namespace == sysctl.UnknownNamespace || isPattern {
			return fmt.Errorf("default sysctl %q is not known to be namespaced", name)
		}
	}
	return nil
}

// hostNamespaces tells which namespaces a pod shares with the host.
func hostNamespaces(pod *v1.Pod) map[sysctl.Namespace]bool {
	return map[sysctl.Namespace]bool{
		sysctl.NetNamespace:  pod.Spec.HostNetwork,
		sysctl.IPCNamespace:  pod.Spec.HostIPC,
		sysctl.UserNamespace: !hasOwnUsers(pod),
	}
}

func (b *Backend) checkSysctls(pod *v1.Pod) error {
	forbidden := func(name, problem string) error {
		return backend.Errorf(backend.ErrPermanent, "spec.securityContext.sysctls: forbidden sysctl: %q %s", name, problem).WithReason(reasonSysctl)
	}
	shared := hostNamespaces(pod)
	for _, s := range podSecurity(pod).Sysctls {
		name := sysctl.NormalizeName(s.Name)
		if !isSafeSysctl(name) && !b.allowsUnsafeSysctl(name) {
			return forbidden(name, "not allowlisted")
		}
		if namespace, _, _ := sysctl.GetNamespace(name); shared[namespace] {
			return forbidden(name, fmt.Sprintf("not allowed in the host's %s namespace", namespace))
		}
	}
	return nil
}

func (b *Backend) allowsUnsafeSysctl(name string) bool {
	return slices.ContainsFunc(b.opts.AllowedUnsafeSysctls, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(sysctl.NormalizeName(pattern), "*")
		if isPrefix {
			return strings.HasPrefix(name, prefix)
		}
		return name == prefix
	})
}

func (b *Backend) sysctlsOf(pod *v1.Pod) map[string]string {
	values, shared := map[string]string{}, hostNamespaces(pod)
	// A pod on the host's network has the host's names too.
	shared[sysctl.UTSNamespace] = pod.Spec.HostNetwork
	for name, value := range b.opts.DefaultSysctls {
		if namespace, name, _ := sysctl.GetNamespace(name); !shared[namespace] {
			values[name] = value
		}
	}
	for _, s := range podSecurity(pod).Sysctls {
		values[sysctl.NormalizeName(s.Name)] = s.Value
	}
	return values
}
