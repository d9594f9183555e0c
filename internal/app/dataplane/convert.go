package dataplane

import (
	"net/netip"

	"github.com/keelet/keelet/internal/core/services"
	"github.com/keelet/keelet/internal/sys/runnet"
)

func serviceOf(plan services.Plan) runnet.Service {
	s := runnet.Service{Name: plan.Name}
	for _, f := range plan.Frontends {
		frontend := runnet.Frontend{Protocol: f.Protocol, Address: addressOf(f.Address), AffinitySeconds: f.AffinitySeconds}
		for _, target := range f.Targets {
			frontend.Targets = append(frontend.Targets, addressOf(target))
		}
		s.Frontends = append(s.Frontends, frontend)
	}
	for _, r := range plan.Records {
		s.Records = append(s.Records, runnet.Record{Name: r.Name, Type: r.Type, Address: ipOf(r.IP), Target: r.Target, Port: r.Port})
	}
	for _, l := range plan.Listeners {
		s.Listeners = append(s.Listeners, listenerOf(l))
	}
	return s
}

func listenerOf(l services.Listener) runnet.Listener {
	return runnet.Listener{Protocol: l.Protocol, Host: addressOf(l.Host), Frontend: addressOf(l.Frontend)}
}

func addressOf(a services.Address) netip.AddrPort { return netip.AddrPortFrom(ipOf(a.IP), a.Port) }

func ipOf(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text) // Only the empty one of a record that has none is invalid.
	return ip
}
