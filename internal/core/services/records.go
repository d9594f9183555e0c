package services

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keelet/keelet/internal/core/workloads"
)

// Record is a DNS record. Its names are in lower case, and end with a dot.
type Record struct {
	Name string
	// Type is "A", which has an IP, or "CNAME", "PTR" or "SRV", which have a Target.
	Type   string
	IP     string
	Target string
	Port   uint16
}

func (p *Planner) records(s workloads.Service) (records []Record) {
	name := fmt.Sprintf("%s.%s.svc.%s.", s.Name, s.Namespace, p.Domain)
	if s.ExternalName != "" {
		return []Record{{Name: name, Type: "CNAME", Target: strings.ToLower(strings.TrimSuffix(s.ExternalName, ".")) + "."}}
	}
	// Pods on the host's network share an address, and TCP and UDP may share a port.
	seen := map[Record]bool{}
	add := func(more ...Record) {
		for _, r := range more {
			if !seen[r] {
				seen[r], records = true, append(records, r)
			}
		}
	}
	if ip := s.ClusterIP; ip != "" {
		add(Record{Name: name, Type: "A", IP: ip}, pointer(ip, name))
		for _, port := range s.Ports {
			add(locations(name, port, name, port.Port)...)
		}
	}
	for _, e := range s.Endpoints {
		ip, ok := p.addressOf(e)
		if !ok || !e.Ready {
			continue
		}
		own := cmp.Or(e.Hostname, strings.ReplaceAll(ip, ".", "-")) + "." + name
		add(Record{Name: own, Type: "A", IP: ip})
		if !e.HostNetwork && (s.Headless || e.Hostname != "") {
			add(pointer(ip, own))
		}
		if !s.Headless {
			continue
		}
		add(Record{Name: name, Type: "A", IP: ip})
		if len(s.Ports) == 0 {
			add(Record{Name: name, Type: "SRV", Target: own})
		}
		for i, port := range s.Ports {
			if e.Ports[i] != 0 {
				add(locations(name, port, own, e.Ports[i])...)
			}
		}
	}
	return records
}

// locations returns a port's SRV records. Peers often look for each other under the Service's own name.
func locations(service string, port workloads.ServicePort, target string, number int32) []Record {
	records := []Record{{Name: service, Type: "SRV", Target: target, Port: uint16(number)}}
	if port.Name != "" {
		records = append(records, Record{Name: fmt.Sprintf("_%s._%s.%s", port.Name, protocolOf(port), service), Type: "SRV", Target: target, Port: uint16(number)})
	}
	return records
}

func pointer(ip, target string) Record {
	parts := strings.Split(ip, ".")
	slices.Reverse(parts)
	return Record{Name: strings.Join(parts, ".") + ".in-addr.arpa.", Type: "PTR", Target: target}
}
