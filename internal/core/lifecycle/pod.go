package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/internal/base/podspec"
)

// Config is the same for every pod on a node.
type Config struct {
	// Boot is different for each boot of the machine.
	Boot string
	// MaxBackOff caps the wait between restarts. The default is five minutes.
	MaxBackOff time.Duration
	// NoEarlyProbes keeps startup and readiness probes to their periods.
	NoEarlyProbes bool
	// NoRestartRules ignores the containers' own restart policies and rules. Sidecars stay sidecars.
	NoRestartRules bool
	// PreferIPv6 makes IPv6 the primary family of a pod that has both.
	PreferIPv6 bool
	// AwaitHostIP holds back a container that asks for the node's address until the
	// Node has one. An external cloud provider gives it some time after registration.
	AwaitHostIP bool
}

// State is where a pod is in its life.
type State int

// The states of a pod, in order.
const (
	// StateLooking: the runtime has not yet said what it holds of the pod.
	StateInspecting State = iota
	// StateActive: the pod runs, or will once it is admitted.
	StateActive
	// StateStopping: it starts nothing more, and its processes are being ended.
	StateStopping
	// StateEnded: its phase is terminal. Its exited containers are kept.
	StateEnded
	// StateRemoving: it is deleted, and what is left of it is being removed.
	StateRemoving
	// StateRemoved: only the record is left, until the source drops the pod.
	StateRemoved
	// StateForgotten: nothing is left.
	StateForgotten
)

func (s State) String() string {
	return [...]string{"inspecting", "active", "stopping", "ended", "removing", "removed", "forgotten"}[s]
}

// Pod is all that is known of one pod. It is not safe for concurrent use.
type Pod struct {
	config Config
	id     Identity
	state  State
	Progress

	// spec is never nil. That of an orphan has no containers.
	spec *v1.Pod
	// specConfirmed is set once the source has named the pod to this agent process.
	// Until then the spec may be out of date, and nothing is started.
	specConfirmed bool
	// restored is set if the pod came with a record.
	restored         bool
	admissionPending Problem
	resize           resizing
	node             Node

	// containers are in the order of their first starts.
	containers []*container
	sandboxes  sandboxes
	ips        []string
	// volumesMounted is set once [Mount] has succeeded, and volumesReleased once [Release] has.
	volumesMounted, volumesReleased bool
	imageVolumes                    []*imageVolume
	refreshes                       []refresh
	// storageFreed is set once [Vacated] is sent.
	storageFreed bool
	reclaim      reclaimRequest

	calls       calls
	inspections inspections
	saves       saves
	statusCache statusCache
	transitions []ConditionTransition
	timeline    []Span
	logged      []loggedCause

	// These belong to the step in progress.
	now     Time
	effects []Effect
	wake    Instant
}

// New returns a pod of which nothing is known yet. Its first input is a [Spec],
// or [Gone] if it is an orphan.
func New(config Config, id Identity) *Pod {
	config.MaxBackOff = cmp.Or(config.MaxBackOff, maxBackOff)
	meta := metav1.ObjectMeta{UID: id.UID, Namespace: id.Namespace, Name: id.Name}
	return &Pod{config: config, id: id, spec: &v1.Pod{ObjectMeta: meta}}
}

// Step takes in one input and returns the effects that are now owed and not yet
// in flight.
func (p *Pod) Step(now Time, in Input) []Effect {
	if p.state == StateForgotten {
		return nil
	}
	p.now, p.effects, p.wake = now, nil, 0
	p.applyInput(in)
	p.reconcile()
	p.updateStatus()
	p.saveRecord()
	p.dropUnwantedCalls()
	return p.effects
}

// Wake returns when a [Tick] is next owed. Each step replaces it.
func (p *Pod) Wake() (Instant, bool) { return p.wake, p.wake != 0 }

// State returns where the pod is in its life.
func (p *Pod) State() State { return p.state }

// Identity returns which pod this is.
func (p *Pod) Identity() Identity { return p.id }

// Spec returns the newest spec, or nil for an orphan, which has none.
func (p *Pod) Spec() *v1.Pod {
	if p.orphan() {
		return nil
	}
	return p.spec
}

func (p *Pod) applyInput(in Input) {
	switch in := in.(type) {
	case Tick:
	case Relisted:
		p.handleRelist(in.Pod)
	case RuntimeEvent:
		p.handleRuntimeEvent(in.Change)
	case Result:
		p.handleResult(in)
	case Retry:
		p.retryNow()
	case VolumeStale:
		p.markStale(RefreshVolume(in))
	case HostsStale:
		p.markStale(RefreshHosts{})
	case Spec:
		p.updateSpec(in)
	case Gone:
		if !p.Gone {
			p.Gone = true
			p.saveSoon()
		}
	case Admitted:
		p.admit()
	case AdmissionPending:
		p.noteAdmissionPending(Problem(in))
	case Rejected:
		p.reject(Problem(in))
	case Evict:
		p.evict(in)
	case ReclaimDisk:
		p.reclaim.open = true
	case Node:
		p.node = in
		p.statusCache.stale = true
	case Restart:
		p.restartOnRequest(in.Container)
	}
}

// reconcile names every call that the facts ask for.
func (p *Pod) reconcile() {
	p.endIfSourceAsks()
	if p.state != StateInspecting {
		p.settle()
		if p.state == StateActive {
			p.endIfDone()
		}
		p.requestStops()
		p.stopRuns()
		p.stopSandboxes()
		p.runHooksAndProbes()
		if p.mayStart() {
			p.applyResources()
			p.startContainers()
		}
		p.collectGarbage()
		p.tearDown()
		p.reclaimDisk()
	}
	p.refreshFiles()
	p.inspectIfNeeded()
}

func (p *Pod) updateSpec(in Spec) {
	old := p.spec
	p.spec = in.Pod
	p.syncContainers()
	p.syncImageVolumes()
	p.noteResize(old, in.Resize)
	p.statusCache.stale = true
	if !p.specConfirmed {
		p.specConfirmed = true
		if p.state != StateInspecting && p.fromAPI() {
			p.inspections.firstAt = p.now.Mono
			p.adoptAPIStatus()
		}
	}
}

func (p *Pod) admit() {
	if p.Admitted {
		return
	}
	p.Admitted, p.admissionPending = true, Problem{}
	p.StartTime, p.AdmittedAt = p.now.Wall, p.now.Mono
	if start := p.spec.Status.StartTime; start != nil && p.fromAPI() {
		p.StartTime, p.AdmittedAt = start.Time, p.now.Mono.Add(-p.now.age(start.Time))
	}
	p.saveSoon()
}

func (p *Pod) noteAdmissionPending(why Problem) {
	if p.Admitted || p.admissionPending == why {
		return
	}
	p.admissionPending, p.statusCache.stale = why, true
	if why.Reason != "" {
		p.warn(nil, why.Reason, "%s", why.Message)
	}
}

func (p *Pod) reject(why Problem) {
	if p.Admitted || p.ending() {
		return
	}
	p.admissionPending = Problem{}
	p.warn(nil, why.Reason, "%s", why.Message)
	why.Message = "Pod was rejected: " + why.Message
	p.end(Ending{Cause: CauseRejected, Phase: v1.PodFailed, Problem: why}, p.grace())
}

func (p *Pod) mayStart() bool { return p.state == StateActive && p.Admitted && p.specConfirmed }
func (p *Pod) ending() bool   { return p.Ending.Cause != "" }
func (p *Pod) deleted() bool  { return p.Gone || p.spec.DeletionTimestamp != nil }
func (p *Pod) orphan() bool   { return len(p.spec.Spec.Containers) == 0 }
func (p *Pod) fromAPI() bool  { return p.id.Origin == podspec.SourceAPI }

func (p *Pod) traits() podspec.Traits { return p.id.Origin.Traits() }

// due reports whether an instant has come, and asks for a tick if it has not.
func (p *Pod) due(at Instant) bool {
	if at <= p.now.Mono {
		return true
	}
	if p.wake == 0 || at < p.wake {
		p.wake = at
	}
	return false
}

func (p *Pod) after(d time.Duration) Instant { return p.now.Mono.Add(d) }

func (p *Pod) become(s State) {
	p.state, p.statusCache.stale = s, true
}

func (p *Pod) emit(e Effect) { p.effects = append(p.effects, e) }

func (p *Pod) emitNormal(c *container, reason, format string, args ...any) {
	p.emitEvent(c, v1.EventTypeNormal, reason, fmt.Sprintf(format, args...))
}

// warn raises an event and logs it, so its text must hold nothing that a container printed.
func (p *Pod) warn(c *container, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	p.emitEvent(c, v1.EventTypeWarning, reason, message)
	p.log(c, reason, message)
}

// emitEvent reports on a container, or on the whole pod if c is nil.
func (p *Pod) emitEvent(c *container, eventType, reason, message string) {
	if p.orphan() {
		return
	}
	e := Event{Type: eventType, Reason: reason, Message: clip(message, maxDetail)}
	if c != nil {
		e.FieldPath = c.fieldPath()
	}
	p.emit(e)
}

func (p *Pod) container(name string) *container {
	if i := slices.IndexFunc(p.containers, func(c *container) bool { return c.name == name }); i >= 0 {
		return p.containers[i]
	}
	return nil
}

// runs visits every run, in the order of the containers and then of attempts.
func (p *Pod) runs(yield func(*container, *run) bool) {
	for _, c := range p.containers {
		for _, r := range c.runs {
			if !yield(c, r) {
				return
			}
		}
	}
}

func (p *Pod) anyRun(test func(*container, *run) bool) bool {
	for c, r := range p.runs {
		if test(c, r) {
			return true
		}
	}
	return false
}
