package services

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/workloads"
)

// Plan is all that the network does for one Service.
type Plan struct {
	// Name is NAMESPACE/NAME.
	Name      string
	Frontends []Frontend
	Records   []Record
	Listeners []Listener
}

// Address is an IP address in its shortest form, and a port.
type Address struct {
	IP   string
	Port uint16
}

func (a Address) String() string {
	if strings.Contains(a.IP, ":") {
		return fmt.Sprintf("[%s]:%d", a.IP, a.Port)
	}
	return fmt.Sprintf("%s:%d", a.IP, a.Port)
}

func compareAddresses(a, b Address) int {
	return cmp.Or(cmp.Compare(a.IP, b.IP), cmp.Compare(a.Port, b.Port))
}

// Frontend is an address whose new connections each go to one of its targets.
type Frontend struct {
	// Protocol is "tcp" or "udp".
	Protocol        string
	Address         Address
	Targets         []Address
	AffinitySeconds uint32
}

// Listener is a port of the host that leads to a [Frontend].
type Listener struct {
	Protocol       string
	Host, Frontend Address
	URL            string
}

// Planner remembers the Services that it has planned. Its exported fields must not change.
type Planner struct {
	// Domain is the cluster's, with no final dot.
	Domain string
	// MachineIP is where a pod reaches one on the host's network, unless it is a loopback address.
	MachineIP    string
	Publications []Publication

	planned map[string]planned
}

type planned struct {
	service workloads.Service
	plan    Plan
}

// Change is the difference between two lists of Services.
type Change struct {
	Set    []Plan
	Remove []string
	// Problems has one for each publication that fits no port of the newer list.
	Problems []string
}

// Name returns that of a Service's [Plan].
func Name(namespace, name string) string { return namespace + "/" + name }

// Update takes all Services.
func (p *Planner) Update(all []workloads.Service) (change Change) {
	next := make(map[string]planned, len(all))
	listeners := p.listeners(all)
	for _, s := range all {
		name := Name(s.Namespace, s.Name)
		entry, known := p.planned[name]
		if !known || !entry.service.Equal(s) || !slices.Equal(entry.plan.Listeners, listeners[name]) {
			entry = planned{s, Plan{name, p.frontends(s), p.records(s), listeners[name]}}
			change.Set = append(change.Set, entry.plan)
		}
		next[name] = entry
		delete(p.planned, name)
	}
	change.Remove, p.planned = slices.Sorted(maps.Keys(p.planned)), next
	for _, publication := range p.Publications {
		if entry, known := next[publication.Service]; !known {
			change.Problems = append(change.Problems, fmt.Sprintf("--publish %s: the manifests have no Service %s", publication.Text, publication.Service))
		} else if err := publication.check(entry.service); err != nil {
			change.Problems = append(change.Problems, fmt.Sprintf("--publish %s: %v", publication.Text, err))
		}
	}
	return change
}

// Plans returns those of all Services, by name.
func (p *Planner) Plans() []Plan {
	var plans []Plan
	for _, entry := range p.planned {
		plans = append(plans, entry.plan)
	}
	slices.SortFunc(plans, func(a, b Plan) int { return cmp.Compare(a.Name, b.Name) })
	return plans
}

func (p *Planner) frontends(s workloads.Service) (frontends []Frontend) {
	for i, port := range s.Ports {
		address, ok := p.frontendOf(s, port)
		if !ok {
			continue
		}
		f := Frontend{Protocol: protocolOf(port), Address: address, AffinitySeconds: uint32(s.Affinity / time.Second)}
		for _, e := range s.Targets(i) {
			if ip, ok := p.addressOf(e); ok {
				f.Targets = append(f.Targets, Address{ip, uint16(e.Ports[i])})
			}
		}
		slices.SortFunc(f.Targets, compareAddresses)
		f.Targets = slices.Compact(f.Targets)
		frontends = append(frontends, f)
	}
	return frontends
}

// frontendOf gives a published port of a headless Service a port of the address that no Service has.
func (p *Planner) frontendOf(s workloads.Service, port workloads.ServicePort) (Address, bool) {
	if port.Protocol == v1.ProtocolSCTP {
		return Address{}, false
	}
	if s.ClusterIP != "" {
		return Address{s.ClusterIP, uint16(port.Port)}, true
	}
	i := slices.IndexFunc(p.Publications, func(publication Publication) bool { return publication.fits(s, port) })
	return Address{workloads.ReservedIP, uint16(i + 1)}, s.Headless && i >= 0
}

// addressOf returns the IPv4 address at which other pods reach an endpoint.
func (p *Planner) addressOf(e workloads.Endpoint) (string, bool) {
	ip := e.IP
	if e.HostNetwork {
		ip = p.MachineIP
	}
	return ip, strings.Count(ip, ".") == 3 && !strings.HasPrefix(ip, "127.")
}

func protocolOf(port workloads.ServicePort) string { return strings.ToLower(string(port.Protocol)) }
