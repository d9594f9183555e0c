package lifecycle

import (
	"slices"

	"github.com/keelet/keelet/backend"
)

// endInterruptedStart ends a run whose start the runtime gave up before the command began,
// as it does when the agent dies. The container is created again, and no restart is counted.
func (p *Pod) endInterruptedStart(c *container, r *run, exit *backend.Exit) {
	if r.hasFinalOutcome() {
		return
	}
	p.endRun(r, Outcome{Basis: NeverRan, Interrupted: true})
	c.interruptions.fail(p.now.Mono, firstRetry, maxRetry)
	p.warn(c, "StartInterrupted", "The start of container %s was interrupted before its command ran, and is repeated: %s", c.name, exit.Message)
}

// nextAttemptInUse reports whether the attempt number of a container's next run still belongs to
// an interrupted run, which the runtime has or a call in flight is about.
func (p *Pod) nextAttemptInUse(c *container) bool {
	r := c.newest()
	if r == nil || !r.Outcome.Interrupted {
		return false
	}
	if !r.removed {
		return true
	}
	return slices.ContainsFunc(p.calls.inFlight, func(other *call) bool {
		return other.key.run == c.id(r) && slices.Contains([]verb{verbStart, verbStop, verbRemove}, other.key.verb)
	})
}
