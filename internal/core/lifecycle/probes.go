package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const (
	// The least time between early tries. An exec costs the runtime far more.
	minEarlyGap     = 50 * time.Millisecond
	minEarlyExecGap = time.Second

	// maxStall is how long the runtime may leave a call unanswered during a try, before
	// that try's timeout is put down to the runtime and not to the container.
	maxStall = 500 * time.Millisecond

	defaultPeriod           = 10
	defaultFailureThreshold = 3
)

var errStalled = errors.New("it timed out while the container runtime was not answering")

// probers belong to one run, so no result can outlive its container.
type probers struct{ startup, liveness, readiness prober }

type prober struct {
	// next is when the next counted try is due, and zero before the first is planned.
	next Instant
	// early is when the next early try is due, and zero once they are over.
	early Instant
	// counted is set if the try in flight is not an early one.
	counted bool
	// passes and failures are the present streak. One of them is zero.
	passes, failures int32
	// hasResult is set once a try has counted, and decided once a streak has reached its threshold.
	hasResult, decided bool
	// inherited is set while readiness rests on the word of an earlier agent.
	inherited bool
	// lastFailure is what the last try said, unless it passed.
	lastFailure string
}

func (ps *probers) of(kind backend.ProbeKind) *prober {
	switch kind {
	case backend.Startup:
		return &ps.startup
	case backend.Liveness:
		return &ps.liveness
	default:
		return &ps.readiness
	}
}

// runHooksAndProbes takes each running container through its hook and its probes. Only
// readiness is probed while it stops.
func (p *Pod) runHooksAndProbes() {
	for c, r := range p.runs {
		if !r.running() || c.role == roleNotInSpec || !p.runPostStart(c, r) {
			continue
		}
		if !r.Started && c.spec.StartupProbe != nil {
			if !r.stopping() {
				p.runProbe(c, r, backend.Startup, c.spec.StartupProbe)
			}
			continue
		}
		r.Started = true
		if c.spec.LivenessProbe != nil && !r.stopping() {
			p.runProbe(c, r, backend.Liveness, c.spec.LivenessProbe)
		}
		if c.spec.ReadinessProbe != nil {
			p.runProbe(c, r, backend.Readiness, c.spec.ReadinessProbe)
		} else {
			r.Ready, r.probers.readiness.inherited = true, false
		}
	}
}

func periodOf(spec *v1.Probe) time.Duration {
	return seconds(cmp.Or(max(spec.PeriodSeconds, 0), defaultPeriod))
}

func failureThreshold(spec *v1.Probe) int32 {
	return cmp.Or(spec.FailureThreshold, defaultFailureThreshold)
}

func (p *Pod) runProbe(c *container, r *run, kind backend.ProbeKind, spec *v1.Probe) {
	if p.keepCall(Probe{Target: Target{RunID: c.id(r)}, Kind: kind}.key()) {
		return
	}
	pr := r.probers.of(kind)
	if pr.next == 0 {
		p.scheduleProbe(r, pr, kind, spec)
	}
	switch {
	case p.due(pr.next):
		pr.counted, pr.next = true, p.after(periodOf(spec))
	case pr.early != 0 && p.due(pr.early):
		pr.counted = false
	default:
		return
	}
	p.ensureCall(Probe{Target: p.target(c, r), Kind: kind, Probe: spec})
}

// scheduleProbe plans a probe's first tries. The kubelet's first try of a new container
// comes about a period after its start, and manifests rely on that slack, so no
// failure counts sooner.
func (p *Pod) scheduleProbe(r *run, pr *prober, kind backend.ProbeKind, spec *v1.Probe) {
	allowed := max(r.RunningSince.Add(seconds(spec.InitialDelaySeconds)), p.now.Mono)
	pr.next = max(allowed, r.RunningSince.Add(periodOf(spec)))
	switch {
	case pr.inherited:
		pr.next = p.now.Mono
	case kind == backend.Liveness:
	case !p.config.NoEarlyProbes:
		pr.early = allowed
	case kind == backend.Readiness:
		pr.next = allowed
	}
}

func (p *Pod) handleProbe(a Probe, res Result) {
	c, r := p.findRun(a.RunID)
	if r == nil || !r.running() {
		return
	}
	pr := r.probers.of(a.Kind)
	if pr.early != 0 {
		gap := minEarlyGap
		if a.Probe.Exec != nil {
			gap = minEarlyExecGap
		}
		pr.early = p.after(max(gap, p.now.Mono.Sub(r.RunningSince)/10))
	}
	if res.Err == nil && !res.Probe.Passed && res.Probe.Stalled >= maxStall {
		res.Err = errStalled
	}
	switch {
	case res.Err != nil:
		// There is no verdict, so nothing is counted.
		pr.lastFailure = clip("could not be run: "+res.Err.Error(), maxDetail)
		if pr.counted {
			p.warn(c, "Unhealthy", "%s probe errored: %v", a.Kind, res.Err)
		}
		if backend.ClassOf(res.Err) == backend.ErrAbsent {
			p.requestInspection()
		}
	case res.Probe.Passed:
		if res.Probe.Warning {
			p.emitEvent(c, v1.EventTypeWarning, "ProbeWarning", fmt.Sprintf("%s probe warning: %s", a.Kind, res.Probe.Output))
		}
		p.countProbePass(c, r, a)
	default:
		pr.lastFailure = clip("failed: "+res.Probe.Output, maxDetail)
		if pr.counted {
			p.emitEvent(c, v1.EventTypeWarning, "Unhealthy", fmt.Sprintf("%s probe failed: %s", a.Kind, res.Probe.Output))
			p.countProbeFailure(c, r, a, res.Probe.Output)
		}
	}
}

func (p *Pod) countProbePass(c *container, r *run, a Probe) {
	pr := r.probers.of(a.Kind)
	if !pr.counted {
		pr.next = p.after(periodOf(a.Probe))
	}
	p.statusCache.stale = p.statusCache.stale || pr.inherited
	pr.passes, pr.failures = min(pr.passes, a.Probe.SuccessThreshold)+1, 0
	pr.early, pr.hasResult, pr.inherited, pr.lastFailure = 0, true, false, ""
	pr.decided = pr.decided || pr.passes >= a.Probe.SuccessThreshold
	if a.Kind != backend.Readiness {
		// A verdict that has not been carried out yet is overtaken.
		r.killRequest = nil
	}
	switch {
	case pr.passes < a.Probe.SuccessThreshold:
	case a.Kind == backend.Startup && !r.Started:
		r.Started = true
		p.noteWait(c, r, "pass the startup probe")
		p.saveUnlessAPIHasIt()
	case a.Kind == backend.Readiness && !r.Ready:
		r.Ready = true
		p.noteWait(c, r, "pass the readiness probe")
		p.saveUnlessAPIHasIt()
	}
}

func (p *Pod) countProbeFailure(c *container, r *run, a Probe, output string) {
	pr := r.probers.of(a.Kind)
	threshold := failureThreshold(a.Probe)
	pr.passes, pr.failures, pr.hasResult = 0, min(pr.failures+1, threshold), true
	if pr.failures < threshold {
		return
	}
	pr.decided = true
	p.logFailedProbe(c, a, output)
	grace := p.grace()
	if own := a.Probe.TerminationGracePeriodSeconds; own != nil {
		grace = seconds(*own)
	}
	switch {
	case a.Kind == backend.Liveness:
		p.requestKill(r, CauseLiveness, output, grace)
	case a.Kind == backend.Startup && !r.Started:
		p.requestKill(r, CauseStartup, output, grace)
	case a.Kind == backend.Readiness && r.Ready:
		r.Ready, pr.inherited = false, false
		p.saveUnlessAPIHasIt()
	}
}
