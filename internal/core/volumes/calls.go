package volumes

import (
	"time"

	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

const (
	firstRetry = 250 * time.Millisecond
	// maxRetry spares a driver that fails, and maxUnsentRetry soon finds one that is back.
	maxRetry       = 2 * time.Minute
	maxUnsentRetry = 5 * time.Second
)

// calls is the work in flight.
type calls struct {
	last CallID
	// inFlight holds what applies the result of each call.
	inFlight map[CallID]func(Result)
	// busy holds the volumes for which a driver has a call.
	busy       map[ID]bool
	claimReads int
}

// task is a piece of work that is repeated until it succeeds, one call at a time.
type task struct {
	// call is zero unless one is in flight.
	call CallID
	// failure is the last call's error.
	failure string
	delay   time.Duration
	retryAt lifecycle.Instant
}

func (t *task) retryNow() { t.delay, t.retryAt = 0, 0 }

// awaitTime reports whether an instant has been reached, and else asks for a step then.
func (m *Machine) awaitTime(at lifecycle.Instant) (over bool) {
	if at <= m.now.Mono {
		return true
	}
	if m.wake == 0 || at < m.wake {
		m.wake = at
	}
	return false
}

// awaitTurn reports whether a task may make a call.
func (m *Machine) awaitTurn(t *task) bool { return t.call == 0 && m.awaitTime(t.retryAt) }

// awaitDriverTurn reports whether a task may call the driver of a volume.
func (m *Machine) awaitDriverTurn(v *volume, t *task) bool {
	return (v.isPerPod() || !m.calls.busy[v.ID]) && m.awaitTurn(t)
}

// call issues a task's call. Its result sets or clears the back-off, and then goes to handle.
func (m *Machine) call(t *task, action Action, handle func(Result)) {
	m.calls.last++
	t.call = m.calls.last
	m.calls.inFlight[t.call] = func(r Result) {
		t.call = 0
		switch r.Outcome {
		case Succeeded:
			*t = task{}
		case NotSent:
			m.backOff(t, r.Error, maxUnsentRetry)
		case Refused, Uncertain, Unanswered:
			m.backOff(t, r.Error, maxRetry)
		}
		handle(r)
	}
	m.emit(Call{ID: t.call, Action: action})
}

// callDriver is call for an action that changes a volume.
func (m *Machine) callDriver(v *volume, t *task, action Action, handle func(Result)) {
	if v.isPerPod() {
		m.call(t, action, handle)
		return
	}
	m.calls.busy[v.ID] = true
	m.call(t, action, func(r Result) {
		delete(m.calls.busy, v.ID)
		handle(r)
	})
}

func (m *Machine) backOff(t *task, failure string, limit time.Duration) {
	t.failure, t.delay = failure, backoff.Next(t.delay, firstRetry, limit)
	t.retryAt = m.now.Mono.Add(t.delay)
}

func (m *Machine) handleResult(r Result) {
	if handle := m.calls.inFlight[r.ID]; handle != nil {
		delete(m.calls.inFlight, r.ID)
		handle(r)
	}
}

// nextPeriod returns the next multiple of a period, so that the node wakes once for all its volumes.
func (m *Machine) nextPeriod(period time.Duration) lifecycle.Instant {
	return lifecycle.Instant(time.Duration(m.now.Mono).Truncate(period) + period)
}
