package podenv

import (
	"cmp"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// What resolvers can take.
const (
	maxServers     = 3
	maxSearches    = 32
	maxSearchBytes = 2048
	maxDomainBytes = 253
)

func (p *Pod) dns(warn func(reason, message string)) (backend.DNS, error) {
	pod, cfg := p.spec.Load(), &p.env.cfg
	policy := pod.Spec.DNSPolicy
	wantsCluster := policy == v1.DNSClusterFirstWithHostNet || policy != v1.DNSDefault && policy != v1.DNSNone && !pod.Spec.HostNetwork

	var dns backend.DNS
	if policy != v1.DNSNone && cfg.ResolvConf != "" {
		text, err := os.ReadFile(cfg.ResolvConf)
		if err != nil {
			return dns, backend.Errorf(backend.ErrRetry, "resolvConf: %w", err)
		}
		dns = parseResolvConf(string(text))
	}
	if cfg.Forwarder != "" && policy != v1.DNSNone && !pod.Spec.HostNetwork {
		dns.Servers = []string{cfg.Forwarder}
	}
	if wantsCluster && len(cfg.ClusterDNS) > 0 && p.reachesServices() {
		dns.Servers, dns.Options = cfg.ClusterDNS, []string{"ndots:5"}
		if domain := cfg.ClusterDomain; domain != "" {
			dns.Searches = union([]string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}, dns.Searches)
		}
	} else if policy != v1.DNSNone {
		if wantsCluster && !p.origin.Traits().ExpectsNoClusterDNS {
			warn("MissingClusterDNS", "The node has no clusterDNS, so the pod is treated as if its dnsPolicy were Default")
		}
		if cfg.ResolvConf == "" && !cfg.Remote && dns.Servers == nil {
			// What a resolver does without a file. Left empty, the runtime would copy the host's.
			dns = backend.DNS{Servers: p.env.loopbacks(), Searches: []string{"."}}
		}
	}
	if extra := pod.Spec.DNSConfig; extra != nil {
		dns.Servers, dns.Searches = union(dns.Servers, extra.Nameservers), union(dns.Searches, extra.Searches)
		for _, option := range extra.Options {
			text := option.Name
			if option.Value != nil && *option.Value != "" {
				text += ":" + *option.Value
			}
			dns.Options = withOption(dns.Options, text)
		}
	}
	return fitLimits(dns, warn), nil
}

// loopbacks returns the loopback address of each family that the node has.
func (e *Env) loopbacks() []string {
	var servers []string
	for _, address := range cmp.Or(e.node.Load(), &v1.Node{}).Status.Addresses {
		if address.Type != v1.NodeInternalIP {
			continue
		}
		if strings.Contains(address.Address, ":") {
			servers = append(servers, "::1")
		} else {
			servers = append(servers, "127.0.0.1")
		}
	}
	if servers == nil {
		return []string{"127.0.0.1"}
	}
	return union(servers, nil)
}

func parseResolvConf(text string) (dns backend.DNS) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(w string) bool { return w[0] == '#' || w[0] == ';' }); comment >= 0 {
			words = words[:comment]
		}
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			dns.Servers = append(dns.Servers, words[1])
		case "search":
			dns.Searches = nil
			for _, domain := range words[1:] {
				if domain != "." {
					dns.Searches = append(dns.Searches, strings.TrimSuffix(domain, "."))
				}
			}
		case "options":
			for _, option := range words[1:] {
				dns.Options = withOption(dns.Options, option)
			}
		}
	}
	return dns
}

// withOption adds name[:value], in place of any option of that name.
func withOption(options []string, option string) []string {
	name, _, _ := strings.Cut(option, ":")
	options = slices.DeleteFunc(options, func(old string) bool { return old == name || strings.HasPrefix(old, name+":") })
	return append(options, option)
}

// union returns a new slice with each value once, in order.
func union(a, b []string) []string {
	var all []string
	for _, value := range slices.Concat(a, b) {
		if !slices.Contains(all, value) {
			all = append(all, value)
		}
	}
	return all
}

func fitLimits(dns backend.DNS, warn func(reason, message string)) backend.DNS {
	if len(dns.Servers) > maxServers {
		dns.Servers = dns.Servers[:maxServers]
		warn("DNSConfigForming", "There are too many name servers; the pod gets: "+strings.Join(dns.Servers, " "))
	}
	wanted := len(dns.Searches)
	dns.Searches = slices.DeleteFunc(dns.Searches, func(domain string) bool { return len(domain) > maxDomainBytes })
	for len(dns.Searches) > maxSearches || len(strings.Join(dns.Searches, " ")) > maxSearchBytes {
		dns.Searches = dns.Searches[:len(dns.Searches)-1]
	}
	if len(dns.Searches) < wanted {
		warn("DNSConfigForming", "The search list is too long; the pod gets: "+strings.Join(dns.Searches, " "))
	}
	return dns
}
