package standalone

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/core/workloads"
)

// DataPlane makes Services reachable.
type DataPlane interface {
	// Open comes first, unless an earlier run has left pods. Its error, such as a port in use,
	// keeps the run from starting.
	Open(ctx context.Context, services []workloads.Service) error
	// SetServices takes all Services, before the first pod starts and whenever one changes.
	// It returns once new connections follow the list: only then is a pod that has become
	// terminating told to stop. The run waits for it, so it must be brief. It reports and
	// retries its own failures.
	SetServices(ctx context.Context, services []workloads.Service)
}

// useDataPlane gives pods the cluster's DNS and the Services' variables, in place of entries
// in /etc/hosts. Those on the host's network reach no ClusterIP, so they keep the entries of
// their own kind. The host would send a packet for any other pod to its default route.
func (s *session) useDataPlane(env podenv.Config) podenv.Config {
	if s.config.DataPlane == nil {
		return env
	}
	s.links = &serviceLinks{Objects: env.Objects, loaded: make(chan struct{})}
	env.Objects, env.ClusterDNS, env.ReachesNoService, env.AwaitHosts = s.links, []string{s.config.Nameserver}, workloads.SharesHostNetwork, nil
	env.ExtraHosts = func(pod *v1.Pod) []v1.HostAlias {
		if !workloads.SharesHostNetwork(pod) {
			return nil
		}
		return slices.DeleteFunc(s.names.hostsFor(pod), func(alias v1.HostAlias) bool { return alias.IP != hostIP })
	}
	return env
}

func (s *session) openServices(ctx context.Context, services []workloads.Service) error {
	if s.config.DataPlane == nil || len(s.earlierPods()) > 0 {
		return nil
	}
	if err := s.config.DataPlane.Open(ctx, services); err != nil {
		return errors.Join(err, errors.New("nothing was started"))
	}
	return nil
}

// setServices tells the data plane of a change.
func (s *session) setServices(ctx context.Context, services []workloads.Service) {
	if s.config.DataPlane == nil || s.servicesSet && slices.EqualFunc(services, s.services, workloads.Service.Equal) {
		return
	}
	s.services, s.servicesSet = services, true
	s.links.update(services)
	s.config.DataPlane.SetServices(ctx, services)
}
