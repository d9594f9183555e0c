package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

// maxSpans bounds the timeline, which would otherwise grow with each restart.
const maxSpans = 64

// Why explains a pod. Its texts may hold anything that the pod printed.
type Why struct {
	// State is one of the words of [State].
	State string `json:"state"`
	// Cause completes "the pod is ending because", if it is.
	Cause    string `json:"cause,omitzero"`
	Waits    []Wait `json:"waits,omitzero"`
	Exits    []Exit `json:"exits,omitzero"`
	Timeline []Span `json:"timeline,omitzero"`
}

// Wait is something that the pod, or one of its containers, is waiting for.
type Wait struct {
	Container string `json:"container,omitzero"`
	// To completes "waiting to".
	To string `json:"to"`
	// Detail is the last error, or what else stands in the way.
	Detail string `json:"detail,omitzero"`
	// Probe is the one that it waits to pass, if any.
	Probe *v1.Probe `json:"probe,omitzero"`
	// Since is when the try in progress began. Until is the next try, or the deadline.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Exit is how one run of a container ended.
type Exit struct {
	Container string    `json:"container"`
	Attempt   uint32    `json:"attempt"`
	Code      int32     `json:"code"`
	Reason    string    `json:"reason,omitzero"`
	At        time.Time `json:"at,omitzero"`
	// Explanation says who ended it and why, as a clause: "it exited by itself".
	Explanation string `json:"story"`
	// Probe is the one whose failure ended it, if any.
	Probe *v1.Probe `json:"probe,omitzero"`
	// Detail is the probe's output, the hook's error and output, or the termination message.
	Detail string `json:"detail,omitzero"`
}

// Span is one step of the pod's start that this agent process timed.
type Span struct {
	Container string `json:"container,omitzero"`
	// Step completes "time to".
	Step  string        `json:"step"`
	Began time.Time     `json:"began"`
	Took  time.Duration `json:"took"`
}

// Why says what the pod is waiting for, how its containers ended and how long each
// step of its start took.
func (p *Pod) Why() Why {
	why := Why{State: p.state.String(), Timeline: slices.Clone(p.timeline)}
	if p.ending() {
		why.Cause = p.Ending.Cause.String()
		if p.Ending.Message != "" {
			why.Cause += ": " + p.Ending.Message
		}
	}
	why.Waits = slices.Concat(p.podWaits(), p.callWaits())
	for _, c := range p.containers {
		if wait := p.containerWait(c); wait.To != "" {
			wait.Container = c.name
			why.Waits = append(why.Waits, wait)
		}
		why.Waits = append(why.Waits, p.probeWaits(c)...)
	}
	for c, r := range p.runs {
		if r.ended() && r.ran() {
			why.Exits = append(why.Exits, Exit{
				Container: c.name, Attempt: r.Attempt, Code: r.Outcome.Code, Reason: r.Outcome.Reason,
				At: r.Outcome.FinishedAt, Explanation: r.explanation(), Probe: failedProbe(c, r), Detail: r.detail(),
			})
		}
	}
	return why
}

func failedProbe(c *container, r *run) *v1.Probe {
	switch r.Stop.Cause { //nolint:exhaustive // Only these two causes are probes.
	case CauseLiveness:
		return c.spec.LivenessProbe
	case CauseStartup:
		return c.spec.StartupProbe
	default:
		return nil
	}
}

// memoryLimit completes "for lack of memory".
func (r *run) memoryLimit() string {
	switch {
	case r.Resources != nil && !r.Resources.Limits.Memory().IsZero():
		return "; its limit is " + r.Resources.Limits.Memory().String()
	case r.PodResources != nil && !r.PodResources.Limits.Memory().IsZero():
		return "; the pod's limit is " + r.PodResources.Limits.Memory().String()
	}
	return ""
}

func (r *run) detail() string {
	detail := cmp.Or(r.Stop.Detail, r.Outcome.Message)
	if r.hookFailure != "" && detail != "" && r.Stop.Cause != CausePostStart {
		return detail + "; " + r.hookFailure
	}
	return cmp.Or(r.hookFailure, detail)
}

func (r *run) explanation() string {
	switch {
	case r.Outcome.Reason == reasonOOM && r.Outcome.Code == 0:
		return "the kernel killed one of its processes for lack of memory" + r.memoryLimit()
	case r.Outcome.Reason == reasonOOM:
		return "the kernel killed it for lack of memory" + r.memoryLimit()
	case r.stopRequested():
		return "keelet stopped it because " + r.Stop.Cause.String()
	case r.Outcome.Basis == Presumed || isLost(r.Outcome.Reason):
		return "its own exit code is not known"
	case r.Outcome.Reason == "StartError":
		return "its command could not be started"
	}
	return "it exited by itself"
}

func (p *Pod) podWaits() []Wait {
	var waits []Wait
	switch {
	case p.state == StateEnded && p.deleted():
		waits = append(waits, Wait{To: "see its final status in the API server"})
	case p.state == StateRemoved:
		waits = append(waits, Wait{To: "be dropped by its source"})
	case !p.ending() && !p.specConfirmed:
		waits = append(waits, Wait{To: "be confirmed by its source", Detail: "until then no container of it is started or restarted"})
	case !p.ending() && !p.Admitted:
		waits = append(waits, Wait{To: "be admitted", Detail: p.admissionPending.Message})
	}
	if p.state == StateActive {
		if p.grant.pending.Message != "" {
			waits = append(waits, Wait{To: "be given its devices and CPUs", Detail: p.grant.pending.Message})
		}
		for _, gate := range p.unmetReadinessGates() {
			waits = append(waits, Wait{To: "pass a readiness gate", Detail: gate})
		}
		if p.resize.pending.Reason != "" {
			waits = append(waits, Wait{To: "be granted new resources", Detail: p.resize.pending.Message})
		}
	}
	return waits
}

func (k key) task() string {
	if k.detail == "" {
		return string(k.verb)
	}
	return string(k.verb) + " " + k.detail
}

func (p *Pod) callWaits() []Wait {
	var waits []Wait
	for _, c := range p.calls.inFlight {
		f := p.calls.failure(c.key)
		if c.cancelled {
			continue
		}
		if f == nil && p.isRoutine(c.key.verb) {
			continue
		}
		wait := Wait{Container: c.key.run.Name, To: c.key.task(), Since: c.began.Wall}
		if f != nil {
			wait.Detail = f.err.Error()
		}
		if c.key.deadline != 0 {
			wait.Until = p.now.WallAt(c.key.deadline)
		}
		waits = append(waits, wait)
	}
	for _, f := range p.calls.failed {
		if p.calls.find(f.key) == nil {
			waits = append(waits, Wait{Container: f.key.run.Name, To: f.key.task(), Detail: f.err.Error(), Until: p.now.WallAt(f.retry.Until)})
		}
	}
	return waits
}

// isRoutine reports whether a healthy pod makes such calls all the time, so that one in flight
// explains nothing.
func (p *Pod) isRoutine(v verb) bool {
	if v == verbInspect {
		return p.state != StateInspecting
	}
	return v == verbProbe || v == verbSave || v == verbRefresh
}

// containerWait returns what a container waits for that is not a call.
func (p *Pod) containerWait(c *container) Wait {
	r := c.newest()
	if r != nil && r.present() {
		if r.stopRequested() && r.Stop.Signalled == 0 {
			return Wait{To: "be signalled, after its preStop hook and the containers that use it", Until: p.now.WallAt(r.Stop.Deadline)}
		}
		if r.stateUnknown() {
			return Wait{To: "learn from the runtime whether it is alive", Until: p.now.WallAt(r.unknownSince.Add(unknownTimeout))}
		}
	}
	if !p.mayStart() || c.role == roleNotInSpec {
		return Wait{}
	}
	if r != nil && r.running() {
		return p.runningWait(c, r)
	}
	if p.needsStart(c) {
		return p.startWait(c)
	}
	return Wait{}
}

func (p *Pod) runningWait(c *container, r *run) Wait {
	if hook := hooksOf(c).PostStart; !r.PostStartDone && hook.Sleep != nil {
		return Wait{To: "sleep through its postStart hook", Until: p.now.WallAt(r.RunningSince.Add(seconds(hook.Sleep.Seconds)))}
	}
	if c.role == roleInit {
		return Wait{To: "complete", Since: p.now.WallAt(r.RunningSince)}
	}
	return Wait{}
}

func (p *Pod) startWait(c *container) Wait {
	if crash := c.CrashBackOff; !p.reached(crash.Until) {
		detail := fmt.Sprintf("back-off of %v after %d exits in a row", crash.Delay, crash.Failures)
		return Wait{To: "restart", Detail: detail, Until: p.now.WallAt(crash.Until)}
	}
	if !p.reached(c.PullBackOff.Until) {
		return Wait{To: "pull the image " + c.spec.Image + " again", Detail: c.ImageFailure.Message, Until: p.now.WallAt(c.PullBackOff.Until)}
	}
	if c.role == roleEphemeral {
		return Wait{}
	}
	if first := p.uninitialized(); len(first) > 0 && first[0] != c.name {
		return Wait{To: "start after " + first[0]}
	}
	return Wait{}
}

func (p *Pod) probeWaits(c *container) []Wait {
	r := c.lastRan()
	if r == nil || !r.running() || r.stopRequested() {
		return nil
	}
	var waits []Wait
	add := func(pr *prober, probe *v1.Probe, to string, pending bool) {
		if pr.next == 0 {
			return
		}
		if pending || pr.lastFailure != "" {
			waits = append(waits, Wait{Container: c.name, To: to, Probe: probe, Detail: pr.lastFailure, Until: p.now.WallAt(pr.nextTry())})
		}
	}
	if !r.StartupPassed {
		add(&r.probers.startup, c.spec.StartupProbe, "pass the startup probe", true)
	}
	add(&r.probers.liveness, c.spec.LivenessProbe, "pass the liveness probe", false)
	add(&r.probers.readiness, c.spec.ReadinessProbe, "pass the readiness probe", !r.Ready)
	return waits
}

// timedVerbs are the calls that the timeline shows.
var timedVerbs = []verb{verbMount, verbAllocate, verbPrepareClaims, verbPreStart, verbRunSandbox, verbPullImage, verbCreate, verbStart, verbPostStart}

func (p *Pod) noteSpan(c *call) {
	if slices.Contains(timedVerbs, c.key.verb) {
		p.addSpan(Span{Container: c.key.run.Name, Step: c.key.task(), Began: c.began.Wall, Took: p.now.Mono.Sub(c.began.Mono)})
	}
}

// noteWait adds the time from a run's start until now, the first time that it gets
// this far.
func (p *Pod) noteWait(c *container, r *run, step string) {
	if !r.adopted && !slices.ContainsFunc(p.timeline, func(s Span) bool { return s.Container == c.name && s.Step == step }) {
		p.addSpan(Span{Container: c.name, Step: step, Began: p.now.WallAt(r.RunningSince), Took: p.now.Mono.Sub(r.RunningSince)})
	}
}

func (p *Pod) addSpan(s Span) {
	if len(p.timeline) < maxSpans {
		p.timeline = append(p.timeline, s)
	}
}

// Keys names the pod's present objects in its backend.
type Keys struct {
	// Sandbox is nil unless one is ready.
	Sandbox *backend.SandboxKey
	// Current and Previous hold, by container name, the runs whose logs `kubectl logs`
	// shows without and with --previous.
	Current, Previous map[string]backend.ContainerKey
}

// Keys returns the keys for logs, exec and the like.
func (p *Pod) Keys() Keys {
	ref := p.id.Ref()
	keys := Keys{Current: map[string]backend.ContainerKey{}, Previous: map[string]backend.ContainerKey{}}
	if s := p.sandboxes.current(); s != nil {
		keys.Sandbox = &backend.SandboxKey{Pod: ref, Attempt: s.attempt}
	}
	for _, c := range p.containers {
		r, previous := c.lastTwo((*run).ran)
		if r == nil {
			continue
		}
		keys.Current[c.name] = c.id(r).Key(ref)
		if r.ended() && !p.ending() && p.needsStart(c) {
			previous = r
		}
		if previous != nil {
			keys.Previous[c.name] = c.id(previous).Key(ref)
		}
	}
	return keys
}
