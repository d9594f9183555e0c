package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/backend"
)

// endInterruptedStart ends a run whose start the runtime gave up before the command began,
// as it does when the agent dies. That is no run, so the container is made again.
func (p *Pod) endInterruptedStart(c *container, r *run, exit *backend.Exit) {
	if r.ended() && !r.provisional {
		return
	}
	p.endRun(r, Outcome{Basis: NeverRan, Interrupted: true})
	c.interruptions.fail(p.now.Mono, firstRetry, maxRetry)
	p.warn(c, "StartInterrupted", "The start of container %s was interrupted before its command ran, and is repeated: %s", c.name, exit.Message)
}

// clearingInterrupted reports whether the key of a container's next run is still in use
// by an interrupted one, in the runtime or by a call.
func (p *Pod) clearingInterrupted(c *container) bool {
	r := c.newest()
	if r == nil || !r.Outcome.Interrupted {
		return false
	}
	return !r.removed || slices.ContainsFunc(p.calls.inFlight, func(other *call) bool {
		v := other.key.verb
		return other.key.run == c.id(r) && (v == verbStart || v == verbStop || v == verbRemove)
	})
}
