package cli

import (
	"context"

	"github.com/keelet/keelet/internal/app/dataplane"
	"github.com/keelet/keelet/internal/app/standalone"
	"github.com/keelet/keelet/internal/core/services"
)

func (c *runContainers) planner() services.Planner {
	return services.Planner{Domain: standalone.ClusterDomain, MachineIP: standalone.MachineIP(), Publications: c.publications}
}

// newDataPlane gives a run Services with addresses of their own.
func (c *runContainers) newDataPlane(run *standalone.Config, update dataplane.UpdateFunc) *dataplane.Plane {
	if run.Control == nil {
		run.Control = standalone.NewControl()
	}
	plane := dataplane.New(dataplane.Config{
		Planner:   c.planner(),
		Namespace: run.Manifests.Options.Namespace, Update: update, SetURLs: run.Control.SetURLs,
	})
	run.DataPlane = plane
	return plane
}

// warnOfPublications is for a run that has no data plane.
func (c *runContainers) warnOfPublications(run *standalone.Config) {
	if len(c.publications) == 0 {
		return
	}
	others := run.Report
	run.Report = func(ctx context.Context, say func(string)) {
		say("warning: --publish opens nothing, since it needs containers on the backend oci")
		if others != nil {
			others(ctx, say)
		}
	}
}
