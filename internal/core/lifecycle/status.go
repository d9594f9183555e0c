package lifecycle

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
)

// firstStatusTimeout is how long after its first inspection a pod's status waits for
// facts that an earlier agent may have published, and this one has yet to find.
const firstStatusTimeout = 3 * time.Second

// statusCache is the status as the pod last showed it.
type statusCache struct {
	status *v1.PodStatus
	// record is the one that status was made from.
	record *Record
	// needsRebuild is set by any change that shows in the status and not in the record.
	needsRebuild bool
	// specConfirmed is false for a status that was made before the source had sent the spec, and
	// may be behind what an earlier agent published.
	specConfirmed bool
}

// Status returns the pod's status, or nil while nothing can be said of it. It holds
// only what the node agent owns. The same pointer means the same status.
func (p *Pod) Status() *v1.PodStatus { return p.statusCache.status }

// Publishable reports whether the status may go to the API server. That of a restored pod
// waits for the source to confirm the spec. That of a static pod also waits for admission,
// since until then another pod may have its name, and so its mirror pod. It must also have been
// made since then: an earlier one may show an exit that no record has yet.
func (p *Pod) Publishable() bool {
	if !p.statusCache.specConfirmed {
		return false
	}
	if p.fromAPI() {
		return true
	}
	madeFrom := p.statusCache.record
	decided := madeFrom.Admitted || madeFrom.Ending.Cause == CauseRejected
	return decided && p.admissionPending == Problem{}
}

// updateStatus rebuilds the status if anything that it shows has changed. It also makes presumed
// exits final and records when conditions change, so it must run before saveRecord.
func (p *Pod) updateStatus() {
	if p.state == StateInspecting || p.orphan() {
		return
	}
	if !p.statusCache.needsRebuild && p.matches(p.statusCache.record) {
		return
	}
	if !p.awaitFirstStatusFacts() {
		return
	}
	if !p.awaitSaved(p.saves.forStatus) {
		return
	}
	for _, r := range p.runs {
		r.provisional = false // An exit that has been published must not change.
	}
	status := p.buildStatus()
	p.statusCache = statusCache{status: status, record: p.record(), specConfirmed: p.specConfirmed}
}

// awaitFirstStatusFacts reports whether a status may be built. The first one waits, for at most
// firstStatusTimeout, while it would be a step back from what an earlier agent published.
func (p *Pod) awaitFirstStatusFacts() (over bool) {
	newlyConfirmed := p.specConfirmed && !p.statusCache.specConfirmed
	first := p.statusCache.status == nil || newlyConfirmed
	if !first || !p.firstStatusIncomplete() {
		return true
	}
	return p.awaitTime(p.inspections.firstAt.Add(firstStatusTimeout))
}

// firstStatusIncomplete reports whether an adopted pod is about to learn something that an
// earlier agent may have published.
func (p *Pod) firstStatusIncomplete() bool {
	if p.terminalInAPI() && !p.Ended {
		return true
	}
	admittedBefore := p.fromAPI() && p.spec.Status.StartTime != nil
	if admittedBefore && !p.Admitted && !p.ending() {
		return true
	}
	return p.anyRun(func(_ *container, r *run) bool { return r.missingSince != 0 || p.readinessUnknown(r) })
}

// readinessUnknown reports whether an adopted run may be ready, and only its first probe can tell.
func (p *Pod) readinessUnknown(r *run) bool {
	if !r.adopted || !r.running() || p.hasHistory() {
		return false
	}
	return !r.Ready && !r.probers.readiness.hasResult
}

func (p *Pod) buildStatus() *v1.PodStatus {
	s := &v1.PodStatus{Phase: p.phase(), QOSClass: p.spec.Status.QOSClass}
	if s.QOSClass == "" {
		s.QOSClass = backend.QOSClass(p.spec)
	}
	if p.fromAPI() {
		s.ObservedGeneration = p.spec.Generation
	}
	if p.Ended {
		s.Reason, s.Message = p.Ending.Reason, p.Ending.Message
	} else if p.admissionPending.Reason != "" {
		s.Reason, s.Message = p.admissionPending.Reason, p.admissionPending.Message
	}
	if p.Admitted {
		s.StartTime = new(stamp(p.StartTime))
	}
	hasRuns := p.anyRun(func(*container, *run) bool { return true })
	if p.Ended && !p.Admitted && !hasRuns {
		return s // A pod that was rejected has only a phase and a reason.
	}

	for _, ip := range p.node.IPs {
		s.HostIP, s.HostIPs = cmp.Or(s.HostIP, ip), append(s.HostIPs, v1.HostIP{IP: ip})
	}
	for _, ip := range p.podIPs() {
		s.PodIP, s.PodIPs = cmp.Or(s.PodIP, ip), append(s.PodIPs, v1.PodIP{IP: ip})
	}
	initialized := p.initialized()
	for _, c := range p.containers {
		switch c.role {
		case roleInit, roleSidecar:
			s.InitContainerStatuses = append(s.InitContainerStatuses, p.containerStatus(c, initialized))
		case roleRegular:
			s.ContainerStatuses = append(s.ContainerStatuses, p.containerStatus(c, initialized))
		case roleEphemeral:
			s.EphemeralContainerStatuses = append(s.EphemeralContainerStatuses, p.containerStatus(c, initialized))
		case roleNotInSpec:
			// The status lists only the containers of the spec.
		}
	}
	s.Conditions = p.conditions(s.Phase, initialized)
	p.recordTransitions(s.Conditions)
	p.setPodResources(s)
	byName := func(a, b v1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) }
	slices.SortFunc(s.ContainerStatuses, byName)
	slices.SortFunc(s.EphemeralContainerStatuses, byName)
	return s
}

// phase never goes back to Pending, not even while init containers run again.
func (p *Pod) phase() v1.PodPhase {
	if p.Ended {
		return p.finalPhase()
	}
	if slices.ContainsFunc(p.containers, func(c *container) bool {
		return c.role == roleRegular && !slices.ContainsFunc(c.runs, (*run).inStatus)
	}) {
		return v1.PodPending
	}
	return v1.PodRunning
}

// inStatus reports whether a run appears in the status. As with the kubelet, one that
// is in its postStart hook does not yet.
func (r *run) inStatus() bool { return r.ran() && (r.ended() || r.PostStartDone) }

func (p *Pod) containerStatus(c *container, initialized bool) v1.ContainerStatus {
	s := v1.ContainerStatus{Name: c.name, Image: c.spec.Image, Started: new(false), VolumeMounts: p.mounts(c)}
	if p.Admitted {
		s.AllocatedResources, s.AllocatedResourcesStatus = c.spec.Resources.Requests, p.resourceHealth(c)
	}
	r, previous := c.lastTwo((*run).inStatus)
	if r == nil {
		if p.Ended && c.role == roleRegular && initialized {
			s.State.Terminated = &v1.ContainerStateTerminated{
				ExitCode: codeKilled, Reason: reasonUnknown, Message: "The pod ended before the container ran",
			}
		} else {
			s.State.Waiting = p.waiting(c, nil)
		}
		return s
	}

	s.ContainerID, s.RestartCount = r.ID, int32(min(r.Attempt, math.MaxInt32))
	s.Image, s.ImageID, s.User = cmp.Or(r.Image, s.Image), r.ImageID, r.User
	if c.role != roleEphemeral {
		s.Resources = cmp.Or(r.Resources, &c.spec.Resources)
	}
	if previous != nil && previous.ended() {
		s.LastTerminationState.Terminated = previous.terminated()
	}
	switch {
	case !r.ended():
		s.State.Running = &v1.ContainerStateRunning{StartedAt: stamp(r.StartedAt)}
		s.Started, s.Ready = new(r.StartupPassed), p.ready(c)
	case p.runsAgainAfter(c, r):
		// The API server does not let some containers leave "terminated", so one that
		// will run again is shown as waiting.
		s.State.Waiting, s.LastTerminationState.Terminated = p.waiting(c, r), r.terminated()
	default:
		s.State.Terminated = r.terminated()
		s.Ready = c.role == roleInit && p.succeeded(c, r)
	}
	return s
}

// runsAgainAfter reports whether another run of a container follows one that has ended.
func (p *Pod) runsAgainAfter(c *container, r *run) bool {
	if p.ending() {
		return false
	}
	return p.needsStart(c) || r != c.lastRan() || c.newest().Stage == StageStarting
}

// ready reports whether a container is ready, as its status shows it.
func (p *Pod) ready(c *container) bool {
	r := c.lastRan()
	if !c.longRunning() || r == nil {
		return false
	}
	return r.running() && r.Ready && !r.BeforeRestartAll && p.inCurrentSandbox(r)
}

func (r *run) terminated() *v1.ContainerStateTerminated {
	return &v1.ContainerStateTerminated{
		ExitCode: r.Outcome.Code, Reason: r.Outcome.Reason, Message: r.Outcome.Message,
		StartedAt: stamp(r.StartedAt), FinishedAt: stamp(r.Outcome.FinishedAt), ContainerID: r.ID,
	}
}

// waiting says why a container is not running. Its last run may be nil.
func (p *Pod) waiting(c *container, last *run) *v1.ContainerStateWaiting {
	why := Problem{Reason: "ContainerCreating"}
	initializing := last == nil || c.role == roleInit || len(p.uninitialized()) > 0
	if initializing && len(p.spec.Spec.InitContainers) > 0 {
		why.Reason = "PodInitializing"
	}
	switch {
	case p.admissionPending.Reason != "":
		why = p.admissionPending
	case c.ImageFailure.Reason != "":
		why = c.ImageFailure
	case c.showsCrashLoop(last):
		why = Problem{
			Reason:  "CrashLoopBackOff",
			Message: fmt.Sprintf("back-off %v restarting failed container=%s pod=%s", c.CrashBackOff.Delay, c.name, p.describe()),
		}
	case c.StartFailure.Reason != "":
		why = c.StartFailure
	case last != nil && last.BeforeRestartAll:
		why.Reason = "RestartingAllContainers"
	default:
		setup := cmp.Or(p.lastingSetupError(), p.resourcesProblem())
		why = Problem{Reason: cmp.Or(setup.Reason, why.Reason), Message: setup.Message}
	}
	return &v1.ContainerStateWaiting{Reason: why.Reason, Message: why.Message}
}

// showsCrashLoop reports whether a container's waiting reason is CrashLoopBackOff. An error
// in starting the next run is newer than the back-off, and is shown in its place. A failed
// postStart hook is older.
func (c *container) showsCrashLoop(last *run) bool {
	if last == nil || c.CrashBackOff.Until == 0 {
		return false
	}
	return c.StartFailure.Reason == "" || last.Stop.Cause == CausePostStart
}

// lastingSetupError returns an error of the volumes or the sandbox that will not pass by
// itself. The others change too often to write each to an API server, and are only events.
func (p *Pod) lastingSetupError() Problem {
	if err := p.volumesError(); err != nil {
		if reason := backend.ReasonOf(err); reason != "" || p.showsSetupError(err) {
			return Problem{Reason: reason, Message: clip(err.Error(), maxDetail)}
		}
	}
	if f := p.calls.failure(RunSandbox{}.key()); f != nil && p.showsSetupError(f.err) {
		return Problem{Message: clip(f.err.Error(), maxDetail)}
	}
	return Problem{}
}

func (p *Pod) showsSetupError(err error) bool { return isPermanent(err) || p.traits().ShowsSetupErrors }

func (p *Pod) mounts(c *container) []v1.VolumeMountStatus {
	var mounts []v1.VolumeMountStatus
	for _, m := range c.spec.VolumeMounts {
		status := v1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly}
		if m.ReadOnly {
			status.RecursiveReadOnly = new(p.recursiveReadOnly(m.RecursiveReadOnly))
		}
		mounts = append(mounts, status)
	}
	return mounts
}

// recursiveReadOnly returns the mode that a read-only mount gets on this node.
func (p *Pod) recursiveReadOnly(asked *v1.RecursiveReadOnlyMode) v1.RecursiveReadOnlyMode {
	switch {
	case asked == nil:
		return v1.RecursiveReadOnlyDisabled
	case *asked == v1.RecursiveReadOnlyEnabled:
		return v1.RecursiveReadOnlyEnabled
	case *asked == v1.RecursiveReadOnlyIfPossible && p.handlerKnown() && slices.Contains(p.node.RecursiveReadOnly, p.sandboxes.handler):
		return v1.RecursiveReadOnlyEnabled
	}
	return v1.RecursiveReadOnlyDisabled
}

// handlerKnown reports whether it is known which of the runtime's handlers runs the pod.
func (p *Pod) handlerKnown() bool {
	return p.spec.Spec.RuntimeClassName == nil || len(p.sandboxes.all) > 0
}

// stamp returns a time as the API server stores it.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }
