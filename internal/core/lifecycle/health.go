package lifecycle

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// ClaimHealthPrefix begins the name of a claim in a container's allocatedResourcesStatus.
const ClaimHealthPrefix = "claim:"

// healthState is nil for a source that has said nothing to this agent process.
type healthState struct {
	devices, claims map[string][]v1.ResourceStatus
}

func (p *Pod) setDeviceHealth(in DeviceHealth) {
	p.health.devices, p.statusCache.needsRebuild = in, true
	if !p.fromAPI() && (p.Health == nil || !equality.Semantic.DeepEqual(*p.Health, in)) {
		p.Health = &in
	}
}

// resourceHealth returns a container's allocatedResourcesStatus. Until the plugins have spoken
// again after a restart of the agent, it repeats what was published.
func (p *Pod) resourceHealth(c *container) []v1.ResourceStatus {
	if c.role != roleRegular || p.config.NoResourceHealth {
		return nil
	}
	devices := p.health.devices
	if p.Health != nil {
		devices = *p.Health
	}
	all := slices.Concat(devices[c.name], p.health.claims[c.name])
	for i := range p.spec.Status.ContainerStatuses {
		published := &p.spec.Status.ContainerStatuses[i]
		if published.Name != c.name {
			continue
		}
		for _, entry := range published.AllocatedResourcesStatus {
			ofClaim := strings.HasPrefix(string(entry.Name), ClaimHealthPrefix)
			if ofClaim && p.health.claims == nil || !ofClaim && devices == nil {
				all = append(all, entry)
			}
		}
	}
	slices.SortFunc(all, func(a, b v1.ResourceStatus) int { return strings.Compare(string(a.Name), string(b.Name)) })
	return all
}
