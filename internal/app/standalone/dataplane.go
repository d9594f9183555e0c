package standalone

import (
	"context"
	"slices"

	"github.com/keelet/keelet/internal/core/workloads"
)

// DataPlane makes Services reachable.
type DataPlane interface {
	// SetServices takes all Services, before the first pod starts and whenever one changes.
	// It returns once new connections follow the list: only then is a pod that has become
	// terminating told to stop. The run waits for it, so it must be brief. It reports and
	// retries its own failures.
	SetServices(ctx context.Context, services []workloads.Service)
}

// setServices tells the data plane of a change.
func (s *session) setServices(ctx context.Context, services []workloads.Service) {
	if s.config.DataPlane == nil || s.servicesSet && slices.EqualFunc(services, s.services, workloads.Service.Equal) {
		return
	}
	s.services, s.servicesSet = services, true
	s.config.DataPlane.SetServices(ctx, services)
}
