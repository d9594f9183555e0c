package lifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/placement"
)

// Record is the part of a [Pod] that outlives the agent. All that it says has
// happened, but more may have happened since it was written. Its JSON form is a stored
// format, so the tags and the constants' values in this file must never change.
type Record struct {
	Identity
	Progress
	// Boot names the boot that the instants count from.
	Boot        string                `json:"boot"`
	Pod         *v1.Pod               `json:"pod"`
	IPs         []string              `json:"ips,omitzero"`
	HostIPs     []string              `json:"hostIPs,omitzero"`
	Transitions []ConditionTransition `json:"transitions,omitzero"`
	Containers  []ContainerRecord     `json:"containers,omitzero"`
}

// Identity says which pod this is, who asked for it and where it runs.
type Identity struct {
	UID       types.UID      `json:"uid"`
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Origin    podspec.Source `json:"origin"`
	Backend   string         `json:"backend,omitzero"`
}

// Ref returns the backend's name for the pod.
func (id Identity) Ref() backend.PodRef {
	return backend.PodRef{UID: id.UID, Namespace: id.Namespace, Name: id.Name}
}

// Progress is how far the pod as a whole has come.
type Progress struct {
	Admitted bool `json:"admitted,omitzero"`
	// StartTime and AdmittedAt are the moment of admission.
	StartTime  time.Time `json:"startTime,omitzero"`
	AdmittedAt Instant   `json:"since,omitzero"`
	// SandboxAttempts is the number of sandbox attempts that are used up.
	SandboxAttempts uint32 `json:"sandboxes,omitzero"`
	// Resizing is set until the pod as a whole has the resources of its spec.
	Resizing bool `json:"resizing,omitzero"`
	// Resources are the pod-level resources in force.
	Resources *v1.ResourceRequirements `json:"resources,omitzero"`
	// Grant is what the pod has to itself, and Claims are the ResourceClaims that were prepared for it.
	Grant  *placement.Grant `json:"grant,omitzero"`
	Claims *Claims          `json:"claims,omitzero"`
	// Withdrawn is a grant that it has given up. That tells a pod which waits for another from one that runs without any.
	Withdrawn *placement.Grant `json:"withdrawn,omitzero"`
	// Health is that of its devices, if the API server has no status of the pod to read it from.
	Health *DeviceHealth `json:"health,omitzero"`
	Ending Ending        `json:"ending,omitzero"`
	// Ended is set once no process can be left.
	Ended bool `json:"ended,omitzero"`
	// Gone is set once the source has dropped the pod.
	Gone bool `json:"gone,omitzero"`
}

// Claims has what is needed to unprepare a pod's ResourceClaims, should the node's checkpoint of them be damaged.
type Claims []Claim

// Claim is a ResourceClaim in the pod's namespace.
type Claim struct {
	UID     types.UID `json:"uid"`
	Name    string    `json:"name"`
	Drivers []string  `json:"drivers,omitzero"`
}

// Ending is the decision to end the pod. Its cause never changes, and its deadline only moves
// earlier. Until the pod has ended, a terminal phase in the API server replaces Phase and Problem.
type Ending struct {
	Cause    Cause   `json:"cause"`
	Deadline Instant `json:"deadline"`
	// Phase is empty if the containers' exit codes decide it.
	Phase v1.PodPhase `json:"phase,omitzero"`
	Problem
}

// Cause is why keelet stops a pod or a container.
type Cause string

// The causes that end a pod.
const (
	CauseCompleted      Cause = "completed"
	CauseDeleted        Cause = "deleted"
	CauseRejected       Cause = "rejected"
	CauseActiveDeadline Cause = "deadline"
	CauseBackoffLimit   Cause = "backoff-limit"
	CauseTerminalInAPI  Cause = "foreign-phase"
	CauseEvicted        Cause = "evicted"
	CauseOverLimit      Cause = "over-limit"
	CausePreempted      Cause = "preempted"
	CauseShutdown       Cause = "shutdown"
)

// The causes that end some containers. CauseSandboxLost ends a pod too, if none
// of its containers may restart.
const (
	CauseSandboxLost Cause = "sandbox-lost"
	CauseRestartAll  Cause = "restart-all"
	CauseLiveness    Cause = "liveness"
	CauseStartup     Cause = "startup"
	CausePostStart   Cause = "post-start"
	CauseImage       Cause = "image"
	CauseResize      Cause = "resize"
	CauseOperator    Cause = "operator"
	CauseUnknown     Cause = "unknown-state"
	CauseUnwanted    Cause = "unwanted"
)

// ConditionTransition is when one of the pod's conditions took its present value.
type ConditionTransition struct {
	Type   v1.PodConditionType `json:"type"`
	Status v1.ConditionStatus  `json:"status"`
	Time   time.Time           `json:"time"`
}

// ContainerRecord is what is kept of one container.
type ContainerRecord struct {
	Name string `json:"name"`
	Delays
	Runs []Run `json:"runs,omitzero"`
}

// Delays is what keeps a container from its next start.
type Delays struct {
	CrashBackOff BackOff `json:"crash,omitzero"`
	// CountedAttempts is the number of attempts that CrashBackOff has taken into account.
	CountedAttempts uint32 `json:"counted,omitzero"`
	// DeliberateRestarts is the number of those that were stopped for a new image, a resize
	// or an operator, and so are not failures.
	DeliberateRestarts uint32  `json:"excused,omitzero"`
	PullBackOff        BackOff `json:"pull,omitzero"`
	// ResourcesChanged is set if its resources changed at a time when a run that is not known yet
	// may already have been created with the old ones.
	ResourcesChanged bool `json:"resized,omitzero"`
	// ImageFailure and StartFailure are the last errors on the way to running.
	ImageFailure Problem `json:"imageFailure,omitzero"`
	StartFailure Problem `json:"startFailure,omitzero"`
}

// BackOff is a wait that doubles.
type BackOff struct {
	Failures int           `json:"failures,omitzero"`
	Delay    time.Duration `json:"delay,omitzero"`
	Until    Instant       `json:"until,omitzero"`
}

// Run is one instance of a container.
type Run struct {
	Attempt uint32 `json:"attempt"`
	Sandbox uint32 `json:"sandbox"`
	Stage   Stage  `json:"stage"`

	ID        string                   `json:"id,omitzero"`
	Hash      string                   `json:"hash,omitzero"`
	Image     string                   `json:"image,omitzero"`
	ImageID   string                   `json:"imageID,omitzero"`
	User      *v1.ContainerUser        `json:"user,omitzero"`
	Resources *v1.ResourceRequirements `json:"resources,omitzero"`
	// PodResources are the pod-level ones, whose limits it has where it sets none.
	PodResources *v1.ResourceRequirements `json:"podResources,omitzero"`
	// ResourcesUncertain is set while it may have other resources than those.
	ResourcesUncertain bool `json:"unsized,omitzero"`
	// StartedAt and RunningSince are the moment at which it began to run.
	StartedAt    time.Time `json:"startedAt,omitzero"`
	RunningSince Instant   `json:"since,omitzero"`

	// PostStartDone, StartupPassed and Ready are the results of the postStart hook, the startup
	// probe and the readiness probe.
	PostStartDone bool `json:"hooked,omitzero"`
	StartupPassed bool `json:"started,omitzero"`
	Ready         bool `json:"ready,omitzero"`
	// BeforeRestartAll marks a run from before a restart of all containers.
	BeforeRestartAll bool `json:"retired,omitzero"`

	Stop    StopRequest `json:"stop,omitzero"`
	Outcome Outcome     `json:"outcome,omitzero"`
}

// Stage is how far a run has come. It only moves forward, except in adoptTrace.
type Stage int

// The stages of a run.
const (
	// StageCreated: it exists and nobody has asked it to start.
	StageCreated Stage = 1
	// StageStarting: a start may have been issued, so it may be running.
	StageStarting Stage = 2
	StageRunning  Stage = 3
	StageEnded    Stage = 4
)

// StopRequest is the decision to stop a run.
type StopRequest struct {
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail,omitzero"`
	// The grace period runs from Began to Deadline, and covers both the preStop hook and
	// the signal. Deadline only moves earlier.
	Began    Instant `json:"began"`
	Deadline Instant `json:"deadline"`
	// PreStopDone is set once the preStop hook has ended.
	PreStopDone bool `json:"hooked,omitzero"`
	// Signalled is when the first [Stop] was issued, or zero.
	Signalled Instant `json:"signalled,omitzero"`
}

// Outcome is how a run ended.
type Outcome struct {
	Basis      Basis     `json:"basis"`
	Code       int32     `json:"code"`
	Reason     string    `json:"reason,omitzero"`
	Message    string    `json:"message,omitzero"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
	// MessageUnread is set until the termination message has been read.
	MessageUnread bool `json:"messageUnread,omitzero"`
	// Interrupted marks a run whose start the runtime gave up. Its attempt number is used
	// again once it is removed.
	Interrupted bool `json:"interrupted,omitzero"`
}

// Basis is how an outcome is known.
type Basis string

// The ways in which an outcome is known.
const (
	// Observed: the runtime reported it.
	Observed Basis = "observed"
	// Presumed: the command may have run, and the runtime can no longer say how it ended.
	Presumed Basis = "presumed"
	// NeverRan: it is certain that its command never ran.
	NeverRan Basis = "void"
)

// record returns the present record. It shares nothing that is later changed.
func (p *Pod) record() *Record {
	// No record is ever modified, so the status and the disk can share one.
	for _, made := range [...]*Record{p.statusCache.record, p.saves.onDisk} {
		if p.matches(made) {
			return made
		}
	}
	r := &Record{
		Identity: p.id, Progress: p.Progress, Boot: p.config.Boot,
		Pod: p.spec, IPs: p.ips, HostIPs: p.node.IPs, Transitions: p.transitions,
		Containers: make([]ContainerRecord, len(p.containers)),
	}
	for i, c := range p.containers {
		r.Containers[i] = ContainerRecord{Name: c.name, Delays: c.Delays}
		for _, run := range c.runs {
			r.Containers[i].Runs = append(r.Containers[i].Runs, run.Run)
		}
	}
	return r
}

// matches reports whether r is the present record. It runs at every step, so it compares
// in place and allocates nothing. A test fails if it, record or [Restore] misses a field.
func (p *Pod) matches(r *Record) bool {
	return r != nil &&
		r.Identity == p.id &&
		r.Progress == p.Progress &&
		r.Boot == p.config.Boot &&
		r.Pod == p.spec &&
		slices.Equal(r.IPs, p.ips) &&
		slices.Equal(r.HostIPs, p.node.IPs) &&
		slices.Equal(r.Transitions, p.transitions) &&
		slices.EqualFunc(r.Containers, p.containers, ContainerRecord.matches)
}

func (saved ContainerRecord) matches(c *container) bool {
	sameRun := func(a Run, b *run) bool { return a == b.Run }
	return saved.Name == c.name && saved.Delays == c.Delays && slices.EqualFunc(saved.Runs, c.runs, sameRun)
}
