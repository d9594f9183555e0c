package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/backoff"
)

const (
	firstRetry = 250 * time.Millisecond
	maxRetry   = 10 * time.Second
	// stopTimeout is how long after its deadline a stop is given up and repeated.
	stopTimeout = 10 * time.Second
)

var errStuck = errors.New("the runtime has not reported its exit, though it was killed")

// calls is the work that is in flight or waits to be tried again.
type calls struct {
	// last is the ID of the newest call.
	last     CallID
	inFlight []*call
	failed   []*failure
}

type call struct {
	id     CallID
	key    key
	action Action
	began  Time
	// wanted is set if this step has asked for the call. It is cleared at the end of each step.
	wanted bool
	// cancelAt is when it will be cancelled. It is zero while the call is wanted.
	cancelAt  Instant
	cancelled bool
	// timedOut is set if it was cancelled for taking too long.
	timedOut bool
	// retryAtOnce is set if a Retry came after it began, so its failure may be stale.
	retryAtOnce bool
}

// failure is the last error of a call, and the back-off before it is tried again.
type failure struct {
	key   key
	err   error
	retry BackOff
	// wanted is set if this step has asked for the call. Otherwise the failure is forgotten.
	wanted bool
}

// ensureCall asks for an action, and reports whether that issued a new call. It does not if the
// same call is in flight, or has failed and is in its back-off. Each step must ask again for
// the calls that it still wants: cancelUnwantedCalls cancels the rest.
func (p *Pod) ensureCall(a Action) (issued bool) {
	k := a.key()
	p.keepCall(k)
	if p.calls.has(a) {
		return false
	}
	if f := p.calls.failure(k); f != nil {
		if !p.awaitTime(f.retry.Until) {
			return false
		}
	}
	p.calls.last++
	p.calls.inFlight = append(p.calls.inFlight, &call{id: p.calls.last, key: k, action: a, began: p.now, wanted: true})
	p.emit(Call{ID: p.calls.last, Action: a})
	return true
}

// keepCall keeps a call from being cancelled in this step, and its back-off from being
// forgotten. It does not issue the call.
func (p *Pod) keepCall(k key) {
	p.keepFailure(k)
	if c := p.calls.find(k); c != nil {
		c.wanted = true
	}
}

// keepFailure keeps a call's back-off from being forgotten in this step.
func (p *Pod) keepFailure(k key) {
	if f := p.calls.failure(k); f != nil {
		f.wanted = true
	}
}

func (cs *calls) find(k key) *call {
	if i := slices.IndexFunc(cs.inFlight, func(c *call) bool { return c.key == k }); i >= 0 {
		return cs.inFlight[i]
	}
	return nil
}

// has reports whether a call for an action is in flight.
func (cs *calls) has(a Action) bool { return cs.find(a.key()) != nil }

func (cs *calls) failure(k key) *failure {
	if i := slices.IndexFunc(cs.failed, func(f *failure) bool { return f.key == k }); i >= 0 {
		return cs.failed[i]
	}
	return nil
}

// busy reports whether a call with one of the verbs is in flight.
func (cs *calls) busy(verbs ...verb) bool {
	return slices.ContainsFunc(cs.inFlight, func(c *call) bool { return slices.Contains(verbs, c.key.verb) })
}

// cancelUnwantedCalls ends a step. It cancels the calls that the step did not ask for, and
// forgets their failures. Cancellations go first among the effects, so that a call is
// cancelled before the one that replaces it begins.
func (p *Pod) cancelUnwantedCalls() {
	var cancels []Effect
	for _, c := range p.calls.inFlight {
		if cancelled := p.cancelIfDue(c); cancelled {
			cancels = append(cancels, Cancel{ID: c.id})
		}
		c.wanted = false
	}
	p.effects = slices.Insert(p.effects, 0, cancels...)

	p.calls.failed = slices.DeleteFunc(p.calls.failed, func(f *failure) bool { return !f.wanted })
	for _, f := range p.calls.failed {
		f.wanted = false
	}
}

// cancelIfDue marks a call as cancelled if it has been unwanted for its [CancelDelay], or is a
// stop that has timed out. It reports whether it did so now.
func (p *Pod) cancelIfDue(c *call) (cancelled bool) {
	if c.cancelled {
		return false
	}
	if c.wanted {
		c.cancelAt = 0
		if c.key.verb == verbStop {
			giveUpAt := max(c.key.deadline, c.began.Mono).Add(stopTimeout)
			p.wakeAt(giveUpAt)
			c.timedOut = p.reached(giveUpAt)
			c.cancelled = c.timedOut
		}
		return c.cancelled
	}
	if c.cancelAt == 0 {
		c.cancelAt = p.after(CancelDelay(c.action))
	}
	p.wakeAt(c.cancelAt)
	c.cancelled = p.reached(c.cancelAt)
	return c.cancelled
}

// CancelDelay returns how long an action may go on once it is not wanted. One that makes or
// removes something gets time to finish: runtimes leak resources when such a call is cut off,
// and the pod would not know whether it had taken effect.
func CancelDelay(a Action) time.Duration {
	switch a.(type) {
	case RunSandbox, Create, Start, StopSandbox, RemoveSandbox, Remove, Resize, SetCPUs, Save, Erase:
		return 2 * time.Second
	case Inspect, FindImage, PullImage, Stop, Probe, Hook, RemovePod,
		Mount, FindVolumeImage, PullVolumeImage, MountImage, RefreshVolume, RefreshHosts, Release,
		Allocate, Checkpoint, PreStart, PrepareClaims, ReleaseClaims:
		return 0
	}
	panic(fmt.Sprintf("lifecycle: no cancel delay for the action %T", a))
}

// handleResult applies the result of a call, and sets the back-off if it failed.
func (p *Pod) handleResult(res Result) {
	i := slices.IndexFunc(p.calls.inFlight, func(c *call) bool { return c.id == res.ID })
	if i < 0 {
		return
	}
	c := p.calls.inFlight[i]
	p.calls.inFlight = slices.Delete(p.calls.inFlight, i, i+1)
	if res.Err != nil && c.timedOut {
		res.Err, c.cancelled = errStuck, false
	}
	if res.Err != nil && c.cancelled {
		// The cancellation may have caused the error, which then says nothing of the pod.
		return
	}
	if res.Err == nil {
		p.noteSpan(c)
	}

	if err := p.applyResult(c, res); err != nil {
		p.noteFailure(c, err)
		return
	}
	p.clearFailure(c.key)
}

func (p *Pod) clearFailure(k key) {
	if p.calls.failure(k) == nil {
		return
	}
	p.calls.failed = slices.DeleteFunc(p.calls.failed, func(f *failure) bool { return f.key == k })
	p.statusCache.needsRebuild = true
}

func (p *Pod) noteFailure(c *call, err error) {
	f := p.calls.failure(c.key)
	if f == nil {
		f = &failure{key: c.key}
		p.calls.failed = append(p.calls.failed, f)
	}
	f.err = err
	p.statusCache.needsRebuild = true
	first, limit := retryCurve(c.key.verb, err)
	f.retry.fail(p.now.Mono, first, limit)
	if c.retryAtOnce {
		f.retry.Until = 0
	}
}

// retryCurve returns the first and the longest wait before a failed call is repeated.
func retryCurve(v verb, err error) (first, limit time.Duration) {
	if v == verbPullImage && backend.ReasonOf(err) == reasonPullError {
		// The pull of an image volume backs off as far as that of a container's image.
		return firstBackOff, maxBackOff
	}
	if v == verbRefresh {
		return firstRetry, maxRefreshRetry
	}
	return firstRetry, maxRetry
}

// applyResult passes a result to its action's handler. A handler returns an error if the call
// must back off before it is made again.
func (p *Pod) applyResult(c *call, res Result) error {
	switch a := c.action.(type) {
	case Inspect:
		return p.handleInspect(c.id, res)
	case Mount:
		return p.handleMount(res.Err)
	case FindVolumeImage:
		return p.handleFindVolumeImage(a, res)
	case PullVolumeImage:
		return p.handlePullVolumeImage(a, res)
	case MountImage:
		return p.handleMountImage(a, res.Err)
	case RefreshVolume:
		return p.handleRefreshVolume(c, res.Err)
	case RefreshHosts:
		return p.handleRefresh(c, res.Err)
	case Allocate:
		return p.handleAllocate(a, res)
	case Checkpoint:
		return p.handleCheckpoint(a, res.Err)
	case PreStart:
		return p.handlePreStart(a, res.Err)
	case PrepareClaims:
		return p.handlePrepareClaims(res)
	case ReleaseClaims:
		return p.handleReleaseClaims(res.Err)
	case SetCPUs:
		return p.handleSetCPUs(a, res.Err)
	case RunSandbox:
		return p.handleRunSandbox(res)
	case StopSandbox:
		return p.handleStopSandbox(a, res.Err)
	case RemoveSandbox:
		return p.handleRemoveSandbox(a, res.Err)
	case FindImage:
		return p.handleFindImage(a, res)
	case PullImage:
		p.handlePullImage(a, res, p.now.Mono.Sub(c.began.Mono))
		return nil
	case Create:
		return p.handleCreate(a, res)
	case Start:
		return p.handleStart(a, res)
	case Stop:
		return p.handleStop(a, res)
	case Remove:
		return p.handleRemove(a, res.Err)
	case Probe:
		p.handleProbe(a, res)
		return nil
	case Hook:
		return p.handleHook(a, res)
	case Resize:
		return p.handleResize(a, res.Err)
	case Release:
		return p.handleRelease(res.Err)
	case RemovePod:
		return p.handleRemovePod(res.Err)
	case Save:
		return p.handleSave(a, res.Err)
	case Erase:
		return p.handleErase(res.Err)
	}
	panic(fmt.Sprintf("lifecycle: no handler for the result of the action %T", c.action))
}

// isAbsent reports whether err says that the object of a call does not exist.
func isAbsent(err error) bool { return err != nil && backend.ClassOf(err) == backend.ErrAbsent }

// isPermanent reports whether err says that the same call would fail again.
func isPermanent(err error) bool {
	class := backend.ClassOf(err)
	return class == backend.ErrPermanent || class == backend.ErrUnsupported
}

// retryNow ends the back-off of every call that has failed, or is in flight and will.
func (p *Pod) retryNow() {
	for _, f := range p.calls.failed {
		f.retry.Until = 0
	}
	for _, c := range p.calls.inFlight {
		c.retryAtOnce = true
	}
}

// fail counts a failure at an instant, and sets the wait that follows it.
func (b *BackOff) fail(at Instant, first, limit time.Duration) {
	b.Failures++
	b.Delay = backoff.Next(b.Delay, first, limit)
	b.Until = at.Add(b.Delay)
}
