package runnet

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// zone has the records of the Services.
type zone struct {
	mu sync.RWMutex
	// domain ends with a dot. It is empty until the first update.
	domain string
	// subnets are those whose reverse names no other server can know.
	subnets []netip.Prefix
	// records is by name, and then by Service.
	records map[string]map[string][]Record
	// below counts the names that end with each name. One that has any exists, if only without records.
	below map[string]int
}

func newZone() *zone {
	return &zone{records: map[string]map[string][]Record{}, below: map[string]int{}}
}

func (z *zone) update(domain string, subnets []netip.Prefix, before, after []Service) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.domain, z.subnets = domain+".", subnets
	for _, service := range before {
		for _, r := range service.Records {
			owners := z.records[r.Name]
			if delete(owners, service.Name); owners != nil && len(owners) == 0 {
				delete(z.records, r.Name)
				z.countLocked(r.Name, -1)
			}
		}
	}
	for _, service := range after {
		for _, r := range service.Records {
			if z.records[r.Name] == nil {
				z.records[r.Name] = map[string][]Record{}
				z.countLocked(r.Name, 1)
			}
			z.records[r.Name][service.Name] = append(z.records[r.Name][service.Name], r)
		}
	}
}

func (z *zone) countLocked(name string, change int) {
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		if z.below[name] += change; z.below[name] == 0 {
			delete(z.below, name)
		}
	}
}

// presence is what a zone knows of a name.
type presence int

const (
	// foreign is a name for the host's servers.
	foreign presence = iota
	absent
	present
)

// find takes a name in any case.
func (z *zone) find(name string) (records []Record, _ presence) {
	name = strings.ToLower(name)
	z.mu.RLock()
	defer z.mu.RUnlock()
	for _, owned := range z.records[name] {
		records = append(records, owned...)
	}
	if len(records) > 0 {
		return records, present
	}
	if address, ok := reversed(name); ok && slices.ContainsFunc(z.subnets, func(s netip.Prefix) bool { return s.Contains(address) }) {
		return nil, absent
	}
	if z.domain == "" || !strings.HasSuffix("."+name, "."+z.domain) {
		return nil, foreign
	}
	// Any address has a name of the form 10-0-0-1.NAMESPACE.pod.DOMAIN.
	if labels := strings.SplitN(name, ".", 3); len(labels) == 3 && labels[2] == "pod."+z.domain {
		if address, err := netip.ParseAddr(strings.ReplaceAll(labels[0], "-", ".")); err == nil && address.Is4() {
			return []Record{{Name: name, Type: "A", Address: address}}, present
		}
	}
	if z.below[name] > 0 || name == z.domain {
		return nil, present
	}
	return nil, absent
}

// reversed returns the address of a name in in-addr.arpa.
func reversed(name string) (netip.Addr, bool) {
	digits, found := strings.CutSuffix(name, ".in-addr.arpa.")
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	address, err := netip.ParseAddr(strings.Join(parts, "."))
	return address, found && err == nil
}
