package claims

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

const defaultReportLife = 30 * time.Second

type health struct {
	reports map[deviceID]report
	// stale is set when a pod's health may have changed.
	stale bool
	// nextExpiry is no later than that of any report.
	nextExpiry lifecycle.Instant
}

type report struct {
	health   v1.ResourceHealthStatus
	message  string
	endpoint uint64
	expires  lifecycle.Instant
}

func (h *health) take(now lifecycle.Instant, in Health) {
	if in.Ended {
		h.drop(func(r report) bool { return r.endpoint == in.ID })
	}
	for _, r := range in.Reports {
		id := deviceID{in.Driver, r.Pool, r.Device}
		old, next := h.reports[id], report{r.Health, clip(r.Message), in.ID, now.Add(cmp.Or(max(r.Lasts, 0), defaultReportLife))}
		h.reports[id], h.nextExpiry = next, min(cmp.Or(h.nextExpiry, next.expires), next.expires)
		h.stale = h.stale || old.health != next.health || old.message != next.message
	}
}

func (h *health) drop(matches func(report) bool) {
	before := len(h.reports)
	maps.DeleteFunc(h.reports, func(_ deviceID, r report) bool { return matches(r) })
	h.stale, h.nextExpiry = h.stale || len(h.reports) != before, 0
	for _, r := range h.reports {
		h.nextExpiry = min(cmp.Or(h.nextExpiry, r.expires), r.expires)
	}
}

// clip leaves what the API server takes of a message.
func clip(message string) string {
	const ellipsis = "..."
	if message = strings.ToValidUTF8(message, "\uFFFD"); len(message) <= v1.ResourceHealthMessageMaxLength {
		return message
	}
	return strings.ToValidUTF8(message[:v1.ResourceHealthMessageMaxLength-len(ellipsis)], "") + ellipsis
}

// reportHealth tells each pod whose claims are ready of their devices' health.
func (m *Machine) reportHealth() {
	h := &m.health
	if h.nextExpiry != 0 && h.nextExpiry <= m.now {
		h.drop(func(r report) bool { return r.expires <= m.now })
	}
	m.reached(h.nextExpiry)
	for _, p := range m.pods {
		if p.spec == nil || p.released || !p.status.Done && p.health == nil || !h.stale && p.health != nil {
			continue
		}
		byContainer := map[string][]v1.ResourceStatus{}
		for i := range p.spec.Spec.Containers {
			c := &p.spec.Spec.Containers[i]
			for _, use := range UsesOf(p.spec, c) {
				if status := m.healthOf(p, use); use.Alias != "" && len(status.Resources) > 0 {
					byContainer[c.Name] = append(byContainer[c.Name], status)
				}
			}
		}
		if p.health == nil || !equality.Semantic.DeepEqual(byContainer, p.health) {
			p.health = byContainer
			m.emit(HealthChanged{p.uid, byContainer})
		}
	}
	h.stale = false
}

func (m *Machine) healthOf(p *pod, use Use) v1.ResourceStatus {
	status := v1.ResourceStatus{Name: v1.ResourceName(lifecycle.ClaimHealthPrefix + strings.TrimSuffix(use.Alias+"/"+use.Request, "/"))}
	for _, part := range cmp.Or(m.used(p.uid, use), &claim{}).parts {
		for _, d := range part.devices {
			id := deviceID{part.driver, d.Pool, d.Name}
			r := m.health.reports[id]
			entry := v1.ResourceHealth{ResourceID: v1.ResourceID(id.String()), Health: cmp.Or(r.health, v1.ResourceHealthStatusUnknown)}
			if len(d.CDI) > 0 {
				entry.ResourceID = v1.ResourceID(d.CDI[0])
			}
			if r.message != "" {
				entry.Message = &r.message
			}
			// The API server refuses an ID that comes twice.
			if use.includes(d) && !slices.ContainsFunc(status.Resources, func(other v1.ResourceHealth) bool { return other.ResourceID == entry.ResourceID }) {
				status.Resources = append(status.Resources, entry)
			}
		}
	}
	return status
}
