package differ

import (
	"strings"

	v1 "k8s.io/api/core/v1"
)

// specTraits vary a pod's metadata, names, namespaces and admission.
func specTraits() []trait[*podDraft] {
	return []trait[*podDraft]{
		{"name", 8, func(p *podDraft, d dice) {
			// A host name is cut at 63 characters, and must not then end in a dash or a dot.
			p.pod.Name += pick(d, ".dotted.name", strings.Repeat("-x", 40), strings.Repeat(".x", 40), strings.Repeat("x", 59)+"-x", strings.Repeat("x", 150))
		}},
		{"labels", 25, func(p *podDraft, d dice) {
			p.pod.Labels = subset(d, map[string]string{"app": "web", "example.com/tier": "", "io.kubernetes.pod.name": "forged", "A_b.c": "1"})
			if d.chance(10) {
				p.pod.Labels[v1.LabelOSStable] = pick(d, "linux", "windows")
			}
		}},
		{"annotations", 25, func(p *podDraft, d dice) {
			p.pod.Annotations = subset(d, map[string]string{
				"note": "two\nlines \"quoted\" \\ é", "example.com/empty": "", "kubernetes.io/config.source": "forged", "kubectl.kubernetes.io/restartedAt": "never",
			})
		}},
		{"host name", 15, func(p *podDraft, d dice) {
			spec := &p.pod.Spec
			spec.Hostname, spec.Subdomain = pick(d, "", "own", strings.Repeat("h", 63)), pick(d, "", "sub")
			spec.SetHostnameAsFQDN = optional(d, true, false)
			if d.chance(20) {
				spec.SetHostnameAsFQDN, spec.HostnameOverride = nil, new(pick(d, "override", "over.ride.example"))
			}
		}},
		{"host aliases", 12, func(p *podDraft, d dice) {
			p.pod.Spec.HostAliases = some(d,
				v1.HostAlias{IP: "192.0.2.1", Hostnames: []string{"a.example", "b"}}, v1.HostAlias{IP: "2001:db8::1", Hostnames: []string{"six"}},
				v1.HostAlias{IP: "192.0.2.2"}, v1.HostAlias{IP: "127.0.0.1", Hostnames: []string{"localhost"}})
		}},
		{"dns policy", 15, func(p *podDraft, d dice) {
			p.pod.Spec.DNSPolicy = pick(d, v1.DNSDefault, v1.DNSClusterFirstWithHostNet, v1.DNSNone)
			if p.pod.Spec.DNSPolicy == v1.DNSNone {
				p.pod.Spec.DNSConfig = &v1.PodDNSConfig{Nameservers: []string{"192.0.2.53"}}
			}
		}},
		{"dns config", 15, func(p *podDraft, d dice) {
			p.pod.Spec.DNSConfig = &v1.PodDNSConfig{
				Nameservers: some(d, "192.0.2.53", "2001:db8::53", "10.96.0.10"),
				Searches:    some(d, "example.com", "example.com.", ".", "svc.cluster.local", "_sip.example"),
				Options: some(d, v1.PodDNSConfigOption{Name: "ndots", Value: new("2")}, v1.PodDNSConfigOption{Name: "edns0"},
					v1.PodDNSConfigOption{Name: "timeout", Value: new("")}, v1.PodDNSConfigOption{Name: "attempts", Value: new("9")}),
			}
		}},
		{"host network", 12, func(p *podDraft, _ dice) { p.pod.Spec.HostNetwork = true }},
		{"host namespaces", 6, func(p *podDraft, d dice) { p.pod.Spec.HostPID, p.pod.Spec.HostIPC = d.chance(50), d.chance(60) }},
		{"shared processes", 6, func(p *podDraft, _ dice) { p.pod.Spec.ShareProcessNamespace = new(!p.pod.Spec.HostPID) }},
		{"own users", 4, func(p *podDraft, _ dice) { p.pod.Spec.HostUsers = new(false) }},
		{"no token", 30, func(p *podDraft, _ dice) { p.pod.Spec.AutomountServiceAccountToken = new(false) }},
		{"grace period", 15, func(p *podDraft, d dice) { p.pod.Spec.TerminationGracePeriodSeconds = new(pick[int64](d, 5, 20, 3600)) }},
		{"deadline", 4, func(p *podDraft, d dice) { p.pod.Spec.ActiveDeadlineSeconds = new(pick[int64](d, 86400, 1<<31-1)) }},
		{"readiness gate", 4, func(p *podDraft, d dice) {
			p.pod.Spec.ReadinessGates = some(d, v1.PodReadinessGate{ConditionType: "example.com/a"}, v1.PodReadinessGate{ConditionType: "example.com/b"})
		}},
		{"priority", 6, func(p *podDraft, d dice) {
			p.pod.Spec.PriorityClassName = pick(d, "system-node-critical", "system-cluster-critical")
		}},
		{"runtime class", 6, func(p *podDraft, d dice) {
			p.pod.Spec.RuntimeClassName = new(pick(d, plainClass, overheadClass, overheadClass, brokenClass))
		}},
		{"operating system", 4, func(p *podDraft, d dice) { p.pod.Spec.OS = &v1.PodOS{Name: pick(d, v1.Linux, v1.Linux, v1.Windows)} }},
		{"node selector", 4, func(p *podDraft, d dice) {
			p.pod.Spec.NodeSelector = subset(d, map[string]string{v1.LabelOSStable: "linux", "beta.kubernetes.io/os": "linux", "example.com/rack": "1"})
		}},
		{"affinity", 3, func(p *podDraft, d dice) {
			term := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: pick(d, v1.LabelArchStable, "example.com/rack"), Operator: pick(d, v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist)},
			}}
			p.pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}},
			}}
		}},
	}
}
