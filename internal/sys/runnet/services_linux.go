package runnet

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"
)

var errIncomplete = errors.New("the run's network does not have the Services that this update changes")

// services is the holder's part in the run's Services.
type services struct {
	namespace *namespace
	// pods is their subnet.
	pods     netip.Prefix
	balancer *balancer
	zone     *zone

	mu sync.Mutex
	// complete is set while byName is what the agent takes it to be.
	complete bool
	closed   bool
	byName   map[string]Service
	open     map[Listener]*proxy
	// unopened has each listener's Service.
	unopened map[Listener]string
}

func newServices(n *network) *services {
	return &services{
		namespace: n.namespace, pods: n.pool.subnet, balancer: newBalancer(n.namespace, n.pool.gateway()), zone: newZone(),
		byName: map[string]Service{}, open: map[Listener]*proxy{}, unopened: map[Listener]string{},
	}
}

func (s *services) update(u ServiceUpdate) ([]ListenerFailure, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errGone
	}
	if !u.Complete && !s.complete {
		return nil, errIncomplete
	}
	before := s.replace(u)
	s.zone.update(u.Domain, []netip.Prefix{u.Subnet, s.pods}, before, u.Set)
	err := s.balancer.update(u, before)
	s.complete = err == nil
	failures := s.listen(before, u.Set)
	if err != nil {
		return nil, fmt.Errorf("writing the Services' nftables rules: %w", err)
	}
	return failures, nil
}

// replace returns the Services that an update changes or removes, as they were.
func (s *services) replace(u ServiceUpdate) (before []Service) {
	names := slices.Clone(u.Remove)
	if u.Complete {
		names = slices.Collect(maps.Keys(s.byName))
	}
	for _, service := range u.Set {
		names = append(names, service.Name)
	}
	for _, name := range names {
		if old, known := s.byName[name]; known {
			before = append(before, old)
			delete(s.byName, name)
		}
	}
	for _, service := range u.Set {
		s.byName[service.Name] = service
	}
	return before
}

// listen leaves a listener that stays, and its connections, alone.
func (s *services) listen(before, after []Service) (failures []ListenerFailure) {
	wanted := map[Listener]string{}
	for _, service := range after {
		for _, l := range service.Listeners {
			wanted[l] = service.Name
		}
	}
	for _, service := range before {
		for _, l := range service.Listeners {
			delete(s.unopened, l)
			if p := s.open[l]; p != nil && wanted[l] == "" {
				p.close()
				delete(s.open, l)
			}
		}
	}
	for l, name := range wanted {
		if s.open[l] == nil {
			s.unopened[l] = name
		}
	}
	for l, name := range s.unopened {
		port := hostPort{Protocol: l.Protocol, Host: l.Host, Target: l.Frontend.Port()}
		p, err := publish(port, l.Frontend.Addr(), s.namespace.dial)
		if err != nil {
			failures = append(failures, ListenerFailure{name, l, s.explain(port, err)})
			continue
		}
		s.open[l] = p
		delete(s.unopened, l)
	}
	return failures
}

func (s *services) explain(port hostPort, err error) string {
	if errors.Is(err, syscall.EADDRINUSE) {
		for _, service := range s.byName {
			if slices.ContainsFunc(service.Listeners, func(l Listener) bool { return s.open[l] != nil && s.open[l].port.conflicts(port) }) {
				return fmt.Sprintf("%s is in use by Service %s", port, service.Name)
			}
		}
	}
	return explainPortError(port, err, "").Error()
}

// close frees the host's ports.
func (s *services) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, p := range s.open {
		p.close()
	}
}
