package volumes

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// A wait is not worth an event until it has lasted this long.
const (
	shortWait = 5 * time.Second
	longWait  = 2 * time.Minute
)

// wait is the step that a publication is at. It is zero if there is none.
type wait struct {
	// to completes "waiting to", and detail is the last error or what else stands in the way.
	to, detail string
	// quiet is how long the wait is ordinary.
	quiet time.Duration
	// reason is set if the pod must fail.
	reason string
}

func (w wait) pending() bool { return w.to != "" }

// waitFor describes the wait for a task. Once that has failed, it is not ordinary.
func waitFor(to string, t *task) wait {
	if t.failure != "" {
		return wait{to: to, detail: t.failure}
	}
	return wait{to: to, quiet: longWait}
}

func missingDriver(v *volume) wait {
	return wait{to: "reach its driver", detail: "driver name " + v.Driver + " not found in the list of registered CSI drivers", quiet: shortWait}
}

func (m *Machine) setWait(p *publication, w wait) {
	if p.waiting != w {
		p.waiting = w
		m.emit(Changed{p.pod})
	}
}

// Status is how far a pod's volumes have got.
type Status struct {
	// Done says that the volume is ready, or that all have been released.
	Done   bool
	Target Target
	// Message says which step it is at otherwise, and the last error.
	Message string
	// Reason is [lifecycle.ReasonVolumePending] while that is ordinary, and
	// [lifecycle.ReasonAttachmentLimit] if the pod must fail. It is empty for any other failure.
	Reason string
}

func (w wait) status(waited time.Duration) Status {
	s := Status{Message: "waiting to " + w.to, Reason: w.reason}
	if w.detail != "" {
		s.Message += ": " + w.detail
	}
	if waited < w.quiet {
		s.Reason = lifecycle.ReasonVolumePending
	}
	return s
}

// Status returns the answer to a [Want].
func (m *Machine) Status(now lifecycle.Instant, r *Request) Status {
	switch p := m.publications[r.Key()]; {
	case p == nil || p.released:
		return Status{Message: "waiting for an earlier mount of it to be undone", Reason: lifecycle.ReasonVolumePending}
	case !p.isOf(r):
		return Status{Message: fmt.Sprintf("the pod has another volume of the name %q: %s", p.name, p.volume.ID)}
	case p.ready:
		return Status{Done: true, Target: p.target}
	default:
		return p.waiting.status(now.Sub(p.requested))
	}
}

// Released returns the answer to a [Release] that was sent some time ago.
func (m *Machine) Released(pod types.UID, waited time.Duration) Status {
	status := Status{Done: true}
	note := func(name string, w wait) {
		// The first failure is more telling than any ordinary wait.
		if next := w.status(waited); status.Done || status.Reason != "" && next.Reason == "" {
			status = next
			status.Message = fmt.Sprintf("volume %q is %s", name, next.Message)
		}
	}
	for _, v := range m.volumes {
		for _, p := range v.publications {
			if p.pod == pod {
				note(p.name, p.waiting)
			}
		}
	}
	for _, d := range m.damaged {
		if d.Pod == pod {
			note(d.Name, waitFor("be identified, since its vol_data.json is damaged", &d.task))
		}
	}
	return status
}

// Drained reports whether nothing is left to do for the volumes that some pods had: each is
// either in another pod, or unstaged and out of the Node's volumesInUse.
func (m *Machine) Drained(pods []types.UID) bool {
	leaving := func(v *volume) bool {
		return len(v.publications) == 0 || slices.ContainsFunc(v.publications, func(p *publication) bool { return slices.Contains(pods, p.pod) })
	}
	// The first list only takes over from an earlier agent.
	written := m.node.reported.Generation <= 1 || m.node.written == m.node.reported.Generation
	return written && !slices.ContainsFunc(m.volumes, leaving) && !slices.ContainsFunc(m.damaged, func(d *damaged) bool { return d.Pod == "" })
}

// Usage returns the last measurement of a publication, or nil.
func (m *Machine) Usage(key Key) *backend.FilesystemStats {
	if p := m.publications[key]; p != nil && p.ready {
		return p.usage
	}
	return nil
}
