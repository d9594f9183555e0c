package claims

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	firstRetry = 250 * time.Millisecond
	maxRetry   = 10 * time.Second
)

// task is work that has one call in flight at a time, and backs off after a failure.
type task struct {
	busy bool
	// problem is the last error, until a call succeeds.
	problem string
	delay   time.Duration
	retryAt lifecycle.Instant
}

func (m *Machine) due(t *task) bool { return !t.busy && m.reached(t.retryAt) }

func (m *Machine) end(t *task, problem string) {
	if problem == "" {
		*t = task{}
		return
	}
	t.busy, t.problem, t.delay = false, problem, backoff.Next(t.delay, firstRetry, maxRetry)
	t.retryAt = m.now.Add(t.delay)
}

func (m *Machine) call(action Action, handle func(Result)) {
	m.lastCall++
	m.inFlight[m.lastCall] = handle
	m.emit(Call{m.lastCall, action})
}

func (m *Machine) save() {
	if m.saved == m.revision || !m.due(&m.saving) {
		return
	}
	var all []Stored
	for _, c := range m.claims {
		all = append(all, c.stored())
	}
	revision := m.revision
	m.saving.busy = true
	m.call(Save{all}, func(r Result) {
		if m.end(&m.saving, r.Error); r.Error == "" {
			m.saved = revision
		}
	})
}

// share is one driver's part of one claim.
type share struct {
	*part
	claim *claim
}

// callDrivers makes one call to each connected driver, for the parts of some claims that are due.
func (m *Machine) callDrivers(claims []*claim, needed func(*part) bool, issue func(Endpoint, []Ref, []share)) {
	batches := map[string][]share{}
	for _, c := range claims {
		for _, part := range c.parts {
			if _, connected := m.drivers.endpointOf(part.driver); connected && needed(part) && m.due(&part.task) {
				batches[part.driver] = append(batches[part.driver], share{part, c})
			}
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(batches)) {
		var refs []Ref
		for _, s := range batches[driver] {
			refs, s.task.busy = append(refs, s.claim.Ref), true
		}
		endpoint, _ := m.drivers.endpointOf(driver)
		issue(endpoint, refs, batches[driver])
	}
}

// prepare keeps each pod's calls apart, so that a claim on which a driver hangs holds up no other pod.
func (m *Machine) prepare(p *pod) {
	if p.spec == nil || p.released || len(p.wanted) > 0 {
		return
	}
	saved := slices.DeleteFunc(m.heldBy(p), func(c *claim) bool { return c.changed > m.saved || c.undoMayLand })
	m.callDrivers(saved, func(part *part) bool { return part.state != up }, func(endpoint Endpoint, refs []Ref, batch []share) {
		for _, s := range batch {
			s.state = maybeUp
		}
		m.call(Prepare{endpoint, refs}, func(r Result) {
			for _, s := range batch {
				m.handlePrepare(s, r)
			}
		})
	})
}

func (m *Machine) handlePrepare(s share, r Result) {
	problem := r.problemWith(s.claim, "NodePrepareResources")
	if m.end(&s.task, problem); problem != "" {
		return
	}
	s.state, m.health.stale = up, true
	if devices := r.Claims[s.claim.UID].Devices; !reflect.DeepEqual(devices, s.devices) {
		s.devices = devices
		m.noteChange(s.claim)
	}
}

// unprepare undoes the claims that no pod uses, in one call for those that one pod left.
func (m *Machine) unprepare() {
	var leavers []*pod
	left := map[*pod][]*claim{}
	for _, c := range m.claims {
		if c.inUse() {
			continue
		}
		var last *pod
		if len(c.holders) > 0 {
			last = c.holders[0]
		}
		if left[last] = append(left[last], c); len(left[last]) == 1 {
			leavers = append(leavers, last)
		}
		for _, part := range c.parts {
			part.undoMayLand = part.undoMayLand || c.undoMayLand
		}
		c.undoMayLand = false
	}
	for _, p := range leavers {
		m.callDrivers(left[p], func(part *part) bool { return part.state != down }, m.issueUnprepare)
	}
}

func (m *Machine) issueUnprepare(endpoint Endpoint, refs []Ref, batch []share) {
	earlier := make([]bool, len(batch))
	for i, s := range batch {
		earlier[i], s.state, s.undoMayLand = s.undoMayLand, maybeUp, true
	}
	m.call(Unprepare{endpoint, refs}, func(r Result) {
		for i, s := range batch {
			problem := r.problemWith(s.claim, "NodeUnprepareResources")
			m.end(&s.task, problem)
			// An error says nothing of an earlier call that got no answer.
			s.undoMayLand = problem != "" && (r.Unanswered || earlier[i])
			if problem == "" {
				s.state, s.devices = down, nil
			}
		}
	})
}

// problemWith returns what went wrong with one claim of a call, or "".
func (r Result) problemWith(c *claim, method string) string {
	answer, answered := r.Claims[c.UID]
	problem := cmp.Or(r.Error, answer.Error)
	if problem == "" && !answered {
		problem = "the driver left it out of its answer"
	}
	if problem == "" {
		return ""
	}
	return method + " failed for ResourceClaim " + c.Name + ": " + problem
}
