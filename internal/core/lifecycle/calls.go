package lifecycle

import (
	"errors"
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
	last     CallID
	inFlight []*call
	failed   []*failure
}

type call struct {
	id     CallID
	key    key
	action Action
	began  Time
	// wanted is set by each plan that names the call.
	wanted bool
	// cancelAt is set while it is unwanted.
	cancelAt  Instant
	cancelled bool
	// timedOut is set if it was cancelled for taking too long.
	timedOut bool
	// retryAtOnce is set if a Retry came after it began, so its failure may be stale.
	retryAtOnce bool
}

type failure struct {
	key    key
	err    error
	retry  BackOff
	wanted bool
}

// ensureCall asks for an action. It is issued unless it is in flight or has just failed.
func (p *Pod) ensureCall(a Action) (issued bool) {
	k := a.key()
	if p.keepCall(k) {
		return false
	}
	if f := p.calls.failure(k); f != nil && !p.due(f.retry.Until) {
		return false
	}
	p.calls.last++
	p.calls.inFlight = append(p.calls.inFlight, &call{id: p.calls.last, key: k, action: a, began: p.now, wanted: true})
	p.emit(Call{ID: p.calls.last, Action: a})
	return true
}

// keepCall lets a call go on if it is in flight, and reports whether it is. Its past
// failures are remembered for as long as it is kept.
func (p *Pod) keepCall(k key) bool {
	p.keepFailure(k)
	c := p.calls.find(k)
	if c != nil {
		c.wanted = true
	}
	return c != nil
}

// keepFailure keeps the failures of a call for one more step.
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

// dropUnwantedCalls ends the plan. Cancellations go first among the effects, so
// that a call never meets the one that it replaces.
func (p *Pod) dropUnwantedCalls() {
	var cancels []Effect
	for _, c := range p.calls.inFlight {
		if !c.cancelled && p.timeToCancel(c) {
			c.cancelled = true
			cancels = append(cancels, Cancel{ID: c.id})
		}
		c.wanted = false
	}
	p.effects = slices.Insert(p.effects, 0, cancels...)
	p.calls.failed = slices.DeleteFunc(p.calls.failed, func(f *failure) bool {
		wanted := f.wanted
		f.wanted = false
		return !wanted
	})
}

func (p *Pod) timeToCancel(c *call) bool {
	if c.wanted {
		c.cancelAt = 0
		c.timedOut = c.key.verb == verbStop && p.due(max(c.key.deadline, c.began.Mono).Add(stopTimeout))
		return c.timedOut
	}
	if c.cancelAt == 0 {
		c.cancelAt = p.after(CancelDelay(c.action))
	}
	return p.due(c.cancelAt)
}

// CancelDelay returns how long an action should go on once it is not wanted. Runtimes
// leak when they are cut off, and a result is cheaper than a doubt.
func CancelDelay(a Action) time.Duration {
	switch a.(type) {
	case RunSandbox, Create, Start, StopSandbox, RemoveSandbox, Remove, Resize, Save, Erase:
		return 2 * time.Second
	}
	return 0
}

// handleResult takes in the result of a call.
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
		// The error may be ours, and says nothing of the pod.
		return
	}
	if res.Err == nil {
		p.noteSpan(c)
	}

	err := p.applyResult(c, res)
	f := p.calls.failure(c.key)
	if err == nil {
		if f != nil {
			p.calls.failed = slices.DeleteFunc(p.calls.failed, func(other *failure) bool { return other == f })
			p.statusCache.stale = true
		}
		return
	}
	if f == nil {
		f = &failure{key: c.key}
		p.calls.failed = append(p.calls.failed, f)
	}
	f.err, p.statusCache.stale = err, true
	first, limit := retryCurve(c.key.verb, err)
	f.retry.fail(p.now.Mono, first, limit)
	if c.retryAtOnce {
		f.retry.Until = 0
	}
}

// retryCurve returns the first and the longest wait before a failed call is repeated.
func retryCurve(v verb, err error) (first, limit time.Duration) {
	if v == verbPullImage && backend.ReasonOf(err) == reasonPullError {
		// An image volume must spare its registry as a container's image does.
		return firstBackOff, maxBackOff
	}
	if v == verbRefresh {
		return firstRetry, maxRefreshRetry
	}
	return firstRetry, maxRetry
}

// applyResult draws the facts from a result. It returns an error if the call must
// wait before it is made again.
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
	return nil
}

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
