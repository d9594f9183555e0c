package lifecycle

import (
	"cmp"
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
	// NoEarlyProbes runs startup and readiness probes only once a period. By default a new
	// container is also probed in between, so that it is Ready sooner.
	NoEarlyProbes bool
	// NoRestartRules ignores the containers' own restart policies and rules. Sidecars stay sidecars.
	NoRestartRules bool
	// PreferIPv6 makes IPv6 the primary family of a pod that has both.
	PreferIPv6 bool
	// AwaitHostIP delays a container that asks for the node's address until the
	// Node has one. An external cloud provider gives it some time after registration.
	AwaitHostIP bool
	// ResourceClaims says that the node prepares them. Otherwise they are left to the backend.
	ResourceClaims bool
	// NoResourceHealth leaves the health of devices out of the status.
	NoResourceHealth bool
}

// Pod is all that is known of one pod. It is not safe for concurrent use.
type Pod struct {
	config Config
	id     Identity
	state  State
	// Progress has the pod-wide facts that are saved to disk: whether the pod is
	// admitted, is ending, has ended, and is gone from its source.
	Progress

	// spec is never nil. That of an orphan has no containers.
	spec *v1.Pod
	// specConfirmed is set once the pod's source (the API server or a manifest) has sent
	// the spec to this agent process. Until then the spec is the one saved on disk, which
	// may be out of date, so nothing is started.
	specConfirmed bool
	// restored is set if the pod was loaded from the [Record] that an earlier agent process saved.
	restored bool
	// admissionPending is why the pod is not admitted yet, if that is known.
	admissionPending Problem
	resize           resizeStatus
	node             Node

	// containers are in start order: init containers and sidecars, regular containers,
	// ephemeral containers, and last any that the spec does not have.
	containers []*container
	sandboxes  sandboxes
	ips        []string
	// volumesMounted and volumesReleased are set when a [Mount] and a [Release] have succeeded.
	volumesMounted, volumesReleased bool
	imageVolumes                    []*imageVolume
	// refreshes are the volumes and files whose content is out of date.
	refreshes []refresh
	// resourcesFreed and storageFreed are set once [ResourcesFreed] and [StorageFreed] are sent.
	resourcesFreed, storageFreed bool
	reclaim                      reclaimRequest

	grant  grantState
	claims claimsState
	health healthState

	calls       calls
	inspections inspections
	saves       saves
	statusCache statusCache
	// transitions holds the lastTransitionTime of each of the pod's conditions.
	transitions []ConditionTransition
	// timeline holds how long each step of the pod's start took, for [Pod.Why].
	timeline []Span
	// logged holds the recent lines of the log, so that none is repeated.
	logged []loggedCause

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

// Step applies one input to the pod, and returns the new work for the caller to do.
func (p *Pod) Step(now Time, in Input) []Effect {
	if p.state == StateForgotten {
		return nil
	}
	p.now, p.effects, p.wake = now, nil, 0
	p.applyInput(in)
	p.reconcile()
	p.updateStatus()
	p.saveRecord()
	p.cancelUnwantedCalls()
	return p.effects
}

// applyInput updates what is known of the pod. That may change its state and emit events and
// notices. It issues no call: reconcile does that.
func (p *Pod) applyInput(in Input) {
	switch in := in.(type) {
	case Spec:
		p.updateSpec(in)
	case Gone:
		p.markGone()
	case Admitted:
		p.admit()
	case AdmissionPending:
		p.noteAdmissionPending(Problem(in))
	case Rejected:
		p.reject(Problem(in))
	case Granted:
		p.setGrant(in)
	case SharedCPUs:
		p.grant.sharedCPUs = string(in)
	case DeviceHealth:
		p.setDeviceHealth(in)
	case ClaimHealth:
		p.health.claims, p.statusCache.needsRebuild = in, true
	case Result:
		p.handleResult(in)
	case RuntimeEvent:
		p.handleRuntimeEvent(in.Change)
	case Relisted:
		p.handleRelist(in.Pod)
	case VolumeStale:
		p.markStale(RefreshVolume(in))
	case HostsStale:
		p.markStale(RefreshHosts{})
	case Evict:
		p.evict(in)
	case ReclaimDisk:
		p.handleReclaimDisk()
	case Node:
		p.node = in
		p.statusCache.needsRebuild = true
	case Restart:
		p.restartOnRequest(in.Container)
	case Retry:
		p.retryNow()
	case Tick:
		// Only the time has changed, and Step has already taken it.
	}
}

// reconcile compares what is known with what the spec asks for, and asks for every call
// that is needed now. It runs in full at each step, whatever the input was, and each
// function below does nothing if there is nothing for it to do.
//
// A new pod gets to Ready through startContainers and then runHooksAndProbes. A deleted pod
// goes through endIfSourceAsks, requestStops, stopRuns, stopSandboxes and then tearDown,
// whose last calls make it Removed (handleRemovePod) and Forgotten (handleErase).
// Either way takes many steps, since the result of each call is the input of a later one.
func (p *Pod) reconcile() {
	p.endIfSourceAsks()
	if p.state == StateInspecting {
		// Nothing is started or stopped until the runtime has said what already exists.
		// handleInspect then leaves this state, through finishFirstInspection.
		p.refreshFiles()
		p.inspectIfNeeded()
		return
	}

	// Account for containers that have exited, which may end the pod.
	p.presumeMissingExits()
	p.updateCrashBackOffs()
	if p.mayStart() {
		p.restartAllIfAsked()
		p.endIfFinished()
	}
	p.endIfPastActiveDeadline()

	// Stop what must not run: everything, if the pod is ending.
	p.requestStops()
	p.stopRuns()
	p.stopSandboxes()

	// Take running containers to Ready, and start those that are missing.
	p.runHooksAndProbes()
	p.followSharedCPUs()
	if p.mayStart() {
		p.applyResources()
		p.startContainers()
	}

	// Remove what is no longer needed.
	p.collectGarbage()
	p.tearDown()
	p.reclaimDisk()

	// Keep volumes up to date with their ConfigMaps, Secrets and tokens.
	p.refreshFiles()

	// This is last because any of the above may ask for an inspection.
	p.inspectIfNeeded()
}

func (p *Pod) updateSpec(in Spec) {
	old := p.spec
	p.spec = in.Pod
	p.syncContainers()
	p.syncImageVolumes()
	p.noteResize(old, in.Resize)
	p.statusCache.needsRebuild = true
	if p.specConfirmed {
		return
	}
	p.specConfirmed = true
	// The status in the API server is merged once both it and the first inspection are
	// here. If the inspection comes second, finishFirstInspection does this.
	if p.state != StateInspecting && p.fromAPI() {
		p.inspections.firstAt = p.now.Mono
		p.adoptAPIStatus()
	}
}

func (p *Pod) markGone() {
	if p.Gone {
		return
	}
	p.Gone = true
	p.requestSave()
}

// Wake returns when the caller must send a [Tick], if it must. Each step replaces it.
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

// mayStart reports whether the pod's containers may be started.
func (p *Pod) mayStart() bool { return p.state == StateActive && p.Admitted && p.specConfirmed }

// mayStop reports whether containers and sandboxes may be stopped or removed. Until the spec
// is confirmed nothing would replace them, so they are left alone unless the pod is ending.
func (p *Pod) mayStop() bool { return p.specConfirmed || p.ending() }

// ending reports whether it has been decided that the pod terminates. It stays true afterwards.
func (p *Pod) ending() bool { return p.Ending.Cause != "" }

// deleted reports whether the pod has a deletion timestamp, or its source no longer has it.
func (p *Pod) deleted() bool { return p.Gone || p.spec.DeletionTimestamp != nil }

// orphan reports whether the pod was found in the runtime, with no spec from a source or a record.
func (p *Pod) orphan() bool { return len(p.spec.Spec.Containers) == 0 }

// fromAPI reports whether the pod's source is the API server.
func (p *Pod) fromAPI() bool { return p.id.Origin == podspec.SourceAPI }

// traits returns the behaviour that depends on the pod's source. For example, `keelet run` kills
// a pod at once if it is deleted with no grace period.
func (p *Pod) traits() podspec.Traits { return p.id.Origin.Traits() }
