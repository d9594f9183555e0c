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
	// The least time between early tries. An exec probe costs the runtime far more than the others.
	minEarlyGap     = 50 * time.Millisecond
	minEarlyExecGap = time.Second

	// maxStall is how long the runtime may leave a call unanswered during a try, before
	// that try's timeout is blamed on the runtime and not on the container.
	maxStall = 500 * time.Millisecond

	// probeSlot divides every period.
	probeSlot = 250 * time.Millisecond

	defaultPeriod           = 10
	defaultFailureThreshold = 3
)

var errStalled = errors.New("it timed out while the container runtime was not answering")

// probers belong to one run, so no result can outlive its container.
type probers struct{ startup, liveness, readiness prober }

// prober is the state of one probe. Once a period it runs the probe, and that result counts
// towards the thresholds. Until a startup or readiness probe first passes, it also makes early
// tries in between, so that a pod is Ready soon after it can serve. An early try counts if it
// passes, and is ignored if it fails.
type prober struct {
	// next is when the next counted try is due, and zero before the first is scheduled.
	next Instant
	// early is when the next early try is due, and zero once they are over.
	early Instant
	// counted is set if the try in flight is not an early one.
	counted bool
	// passes and failures are the present streak. One of them is zero.
	passes, failures int32
	// hasResult is set once a try has counted, and decided once a streak has reached its threshold.
	hasResult, decided bool
	// inherited is set while the run is ready only because an earlier agent said so.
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
	case backend.Readiness:
		return &ps.readiness
	}
	panic(fmt.Sprintf("lifecycle: no prober for a %q probe", kind))
}

// runHooksAndProbes takes each running container to Ready: first its postStart hook, then its
// startup probe, then its liveness and readiness probes.
func (p *Pod) runHooksAndProbes() {
	for c, r := range p.runs {
		if !r.running() || c.role == roleNotInSpec {
			continue
		}
		p.runPostStart(c, r)
		if r.PostStartDone {
			p.runProbes(c, r)
		}
	}
}

// runProbes runs the probes that are due. With no startup probe a run has passed its startup at
// once, and with no readiness probe it is then Ready at once. While a container stops, only its
// readiness is probed.
func (p *Pod) runProbes(c *container, r *run) {
	if !r.StartupPassed && c.spec.StartupProbe != nil {
		if !r.stopRequested() {
			p.runProbe(c, r, backend.Startup, c.spec.StartupProbe)
		}
		return
	}
	r.StartupPassed = true
	if c.spec.LivenessProbe != nil && !r.stopRequested() {
		p.runProbe(c, r, backend.Liveness, c.spec.LivenessProbe)
	}
	if c.spec.ReadinessProbe == nil {
		r.Ready, r.probers.readiness.inherited = true, false
		return
	}
	p.runProbe(c, r, backend.Readiness, c.spec.ReadinessProbe)
}

func periodOf(spec *v1.Probe) time.Duration {
	return seconds(cmp.Or(max(spec.PeriodSeconds, 0), defaultPeriod))
}

func failureThreshold(spec *v1.Probe) int32 {
	return cmp.Or(spec.FailureThreshold, defaultFailureThreshold)
}

func (p *Pod) runProbe(c *container, r *run, kind backend.ProbeKind, spec *v1.Probe) {
	previous := Probe{Target: Target{RunID: c.id(r)}, Kind: kind}
	p.keepCall(previous.key())
	if p.calls.has(previous) {
		return
	}
	pr := r.probers.of(kind)
	if pr.next == 0 {
		p.scheduleProbe(r, pr, kind, spec)
	}
	if !p.awaitTime(pr.nextTry()) {
		return
	}
	pr.counted = p.reached(pr.next)
	if pr.counted {
		pr.next = p.periodFromNow(spec)
	}
	p.ensureCall(Probe{Target: p.target(c, r), Kind: kind, Probe: spec})
}

// periodFromNow returns when a probe is next due. Those over the network gather at the multiples
// of probeSlot, since to wake the agent costs more than to run one.
func (p *Pod) periodFromNow(spec *v1.Probe) Instant {
	next := p.after(periodOf(spec))
	if spec.Exec != nil {
		return next
	}
	return Instant(time.Duration(next).Truncate(probeSlot))
}

// nextTry returns when the next try is due, whether it is counted or early.
func (pr *prober) nextTry() Instant {
	if pr.early == 0 {
		return pr.next
	}
	return min(pr.next, pr.early)
}

// scheduleProbe sets when a probe is first tried. The kubelet's first try of a new container
// comes about a period after its start, and manifests rely on that slack, so no
// failure counts sooner.
func (p *Pod) scheduleProbe(r *run, pr *prober, kind backend.ProbeKind, spec *v1.Probe) {
	allowed := max(r.RunningSince.Add(seconds(spec.InitialDelaySeconds)), p.now.Mono)
	pr.next = max(allowed, r.RunningSince.Add(periodOf(spec)))
	if pr.inherited {
		pr.next = p.now.Mono
		return
	}
	if kind == backend.Liveness {
		return // Passing sooner would gain nothing.
	}
	if !p.config.NoEarlyProbes {
		pr.early = allowed
	} else if kind == backend.Readiness {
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
		// The probe could not be run, so it counts as neither a pass nor a failure.
		pr.lastFailure = clip("could not be run: "+res.Err.Error(), maxDetail)
		if pr.counted {
			p.warn(c, "Unhealthy", "%s probe errored: %v", a.Kind, res.Err)
		}
		if isAbsent(res.Err) {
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
		pr.next = p.periodFromNow(a.Probe)
	}
	if pr.inherited {
		p.statusCache.needsRebuild = true
	}
	pr.passes, pr.failures = min(pr.passes, a.Probe.SuccessThreshold)+1, 0
	pr.early, pr.hasResult, pr.inherited, pr.lastFailure = 0, true, false, ""
	pr.decided = pr.decided || pr.passes >= a.Probe.SuccessThreshold
	if a.Kind != backend.Readiness {
		// The container has recovered before it was stopped, so it need not be.
		r.killRequest = nil
	}
	if pr.passes < a.Probe.SuccessThreshold {
		return
	}
	switch {
	case a.Kind == backend.Startup && !r.StartupPassed:
		r.StartupPassed = true
		p.noteWait(c, r, "pass the startup probe")
		p.saveBeforeStatusUnlessFromAPI()
	case a.Kind == backend.Readiness && !r.Ready:
		r.Ready = true
		p.noteWait(c, r, "pass the readiness probe")
		p.saveBeforeStatusUnlessFromAPI()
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
	grace := p.gracePeriod()
	if own := a.Probe.TerminationGracePeriodSeconds; own != nil {
		grace = seconds(*own)
	}
	switch {
	case a.Kind == backend.Liveness:
		p.requestKill(r, CauseLiveness, output, grace)
	case a.Kind == backend.Startup && !r.StartupPassed:
		p.requestKill(r, CauseStartup, output, grace)
	case a.Kind == backend.Readiness && r.Ready:
		r.Ready, pr.inherited = false, false
		p.saveBeforeStatusUnlessFromAPI()
	}
}
