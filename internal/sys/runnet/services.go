package runnet

import (
	"context"
	"net/netip"
)

// Service is all that the holder does for one Service.
type Service struct {
	// Name identifies it, also in messages.
	Name      string     `json:"name"`
	Frontends []Frontend `json:"frontends,omitzero"`
	Records   []Record   `json:"records,omitzero"`
	Listeners []Listener `json:"listeners,omitzero"`
}

// Frontend is an address whose new connections each go to one of its targets. With none, they are refused.
type Frontend struct {
	// Protocol is "tcp" or "udp".
	Protocol string           `json:"protocol"`
	Address  netip.AddrPort   `json:"address"`
	Targets  []netip.AddrPort `json:"targets,omitzero"`
	// AffinitySeconds is how long after a connection its client gets the same target.
	AffinitySeconds uint32 `json:"affinitySeconds,omitzero"`
}

// Record is a DNS record. Its names are in lower case, and end with a dot.
type Record struct {
	Name string `json:"name"`
	// Type is "A", which has an Address, or "CNAME", "PTR" or "SRV", which have a Target.
	Type    string     `json:"type"`
	Address netip.Addr `json:"address,omitzero"`
	Target  string     `json:"target,omitzero"`
	Port    uint16     `json:"port,omitzero"`
}

// Listener is a port of the host that leads to a [Frontend].
type Listener struct {
	Protocol string         `json:"protocol"`
	Host     netip.AddrPort `json:"host"`
	Frontend netip.AddrPort `json:"frontend"`
}

// ServiceUpdate has only the Services that have changed, so its cost does not grow with the others.
type ServiceUpdate struct {
	// Complete removes every Service that is not in Set. A holder's first update must be so, as
	// must the one after a failure.
	Complete bool `json:"complete,omitzero"`
	// Subnet has every frontend, and Domain every record but those of type PTR. Neither may change.
	Subnet netip.Prefix `json:"subnet"`
	Domain string       `json:"domain"`
	Set    []Service    `json:"set,omitzero"`
	Remove []string     `json:"remove,omitzero"`
}

// ListenerFailure says why a listener is not open. Each update tries it again.
type ListenerFailure struct {
	Service  string   `json:"service"`
	Listener Listener `json:"listener"`
	Cause    string   `json:"cause"`
}

// UpdateServices returns once new connections and queries follow the update, with the failures
// of all Services' listeners. It starts a holder if the last has died.
func (r *Run) UpdateServices(ctx context.Context, update ServiceUpdate) ([]ListenerFailure, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, err := r.connect(ctx); err != nil {
		return nil, err
	}
	answer, _, err := r.dir.ask(ctx, request{Verb: verbServices, Services: update}, nil)
	return answer.ListenerFailures, r.dir.explain(err)
}
