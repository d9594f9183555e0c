package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// pod is the truth about one UID.
type pod struct {
	scenario *podScenario
	uid      types.UID
	rngs     rngSource
	// spec is the newest that its source had, or nil before it is added.
	spec *v1.Pod
	// told is the newest that an agent was given.
	told *v1.Pod
	// wanted is set while its source has it, and has not deleted it.
	wanted     bool
	containers []*container

	// These are in the runtime and on the disk.
	directory, mounted bool
	volumes            volumeState
	claim              claimState
	sandboxes          []*sandbox
	record             *lifecycle.Record
	// refusedUntil is until when the API server turns down its status. Once the pod is
	// deleted, that is for good.
	refusedUntil time.Duration
	// unrecorded is set while the record lags because writes fail or hang.
	unrecorded bool

	// excused is until when a fault may delay all of the pod, and excusedStop its end.
	excused, excusedStop time.Duration
	// quietAt is when the last late call or event has arrived, and a relist has followed it.
	quietAt time.Duration
	// readded is when it was last added, and damaged when another writer last harmed its status.
	readded, damaged time.Duration
	life
}

// life is what the checks remember of one incarnation of a pod.
type life struct {
	// dropped is set once its source has deleted it. Its grace period lasts until graceEnds.
	dropped   bool
	graceEnds time.Duration
	// killBy is the earliest deadline that the agent has been told of, and killByKnown is when it was told.
	killBy, killByKnown time.Duration
	// admittedAt is zero until it is first admitted.
	admittedAt time.Duration
	rejected   bool
	// foreignTerminal is set once another writer has given it a terminal phase.
	foreignTerminal bool
	// recordLost is set once an agent has started without a record, or with one that lagged.
	recordLost bool
	// checkpointLost is set once the checkpoint has been damaged since its admission.
	checkpointLost bool
	// awaitedGrant is set if it still waited for devices or CPUs at the final restart.
	awaitedGrant bool
	// unaccounted is set once an agent has started with no record of its admission.
	unaccounted bool
	// wallTimed is set once an agent has had only the wall clock to tell its age by.
	wallTimed bool
	// irregular is set once something has happened that resets or skips back-off.
	irregular   bool
	lostSandbox bool
	// hogged is set once a measurement has shown that it takes the node's memory.
	hogged bool
	// evicted is the first cause for which the ledger has ended it.
	evicted   lifecycle.Cause
	evictedAt time.Duration
	// suspended marks a static pod that a shutdown has ended.
	suspended bool
	shown     history
}

// container is one of a pod's containers, with every run that it has had.
type container struct {
	*containerScenario
	runs []*run
	// leastCPU and mostCPU bound what its spec has ever asked for.
	leastCPU, mostCPU int64
	excused           time.Duration
	// devicesReadied is set if the plugin has had its call since the last run started.
	devicesReadied bool
}

type sandbox struct {
	attempt uint32
	id, ip  string
	// One that is not ready holds its network until it is stopped.
	ready, stopped, removed bool
	// surplusIPs is set if the network plugin gave it two addresses of each family.
	surplusIPs bool
	// late is set if it came to be after its call was given up, until the agent uses it.
	late bool
}

// run is one instance of a container.
type run struct {
	pod       *pod
	container *container
	sandbox   *sandbox
	attempt   uint32
	// serial orders all runs by their creation.
	serial      int
	id, hash    string
	image       string
	milliCPU    int64
	devices     []string
	cpus        cpuset.CPUSet
	state       backend.State
	exit        *backend.Exit
	startedWall time.Time
	started     time.Duration
	exited      time.Duration
	// stateUnknown is set while the runtime reports its state as unknown.
	stateUnknown bool
	removed      bool
	// interrupted is set if the runtime gave up its start, so that it exited without running.
	interrupted bool
	// logged is set while its log file exists.
	logged bool
	// late is as for a sandbox.
	late bool
	// stops are the calls that wait for its exit.
	stops     []*call
	signalled bool
	// sick fails its startup and liveness probes, and unready its readiness probe.
	sick, unready bool
	hog           bool
	// filled is the time since which its layer has taken all of the disk, or zero.
	filled time.Duration

	runHistory
}

// runHistory is what the agent has done to a run, and been told of it.
type runHistory struct {
	startAsked bool
	// stopAsked is zero until the first Stop is issued.
	stopAsked time.Duration
	// replaceable names a change that allows it to be stopped and run again, whatever its policy.
	replaceable string
	// failure names a failed probe or hook that allows it to be stopped.
	failure string
	// outlivedSandbox is set if its sandbox ended before the agent knew of its exit.
	outlivedSandbox bool
	// wasUnknown is set if the runtime has ever lost track of it.
	wasUnknown bool
	// exitKnown is set while the agent must know of its exit.
	exitKnown bool
	// adopted is set if it has outlived an agent.
	adopted bool
	// forgotten is set if an agent has lost the record since it was created.
	forgotten bool
	// forgedExit is set once another writer has given it a false exit, under its ID.
	forgedExit              bool
	postStarted, preStopped bool
	probes                  [3]probing
	// unreadyWritten is set while the API server has been told of a failed readiness probe.
	unreadyWritten bool
}

// probing is what the agent has been told by one probe of a run.
type probing struct {
	inFlight, passed bool
	askedAt          time.Duration
	// failures counts those since the last pass. tripped is set once they have reached the threshold.
	failures int32
	tripped  bool
}

func (r *run) probing(kind backend.ProbeKind) *probing {
	return &r.probes[slices.Index([]backend.ProbeKind{backend.Startup, backend.Liveness, backend.Readiness}, kind)]
}

func newPod(index int, scenario *podScenario) *pod {
	p := &pod{scenario: scenario, uid: uidOf(index), rngs: rngSource{owner: uint64(index) + 1}}
	for i := range scenario.containers {
		p.addContainer(&scenario.containers[i])
	}
	return p
}

func (p *pod) addContainer(c *containerScenario) {
	m := &container{containerScenario: c, leastCPU: c.milliCPU, mostCPU: c.milliCPU}
	if c.role == initial {
		m.leastCPU = 0 // Later containers use its CPU again.
	}
	p.containers = append(p.containers, m)
}

func (p *pod) String() string { return string(p.uid) }
func (r *run) String() string { return fmt.Sprintf("%s#%d (%s)", r.container.name, r.attempt, r.id) }

func (p *pod) origin() podspec.Source {
	if p.scenario.static {
		return podspec.SourceFile
	}
	return podspec.SourceAPI
}

func (p *pod) ref() backend.PodRef {
	return backend.PodRef{UID: p.uid, Namespace: namespace, Name: p.scenario.name}
}

func first[T any](among []*T, test func(*T) bool) *T {
	if i := slices.IndexFunc(among, test); i >= 0 {
		return among[i]
	}
	return nil
}

func (w *world) pod(uid types.UID) *pod {
	return first(w.pods, func(p *pod) bool { return p.uid == uid })
}

func (p *pod) container(name string) *container {
	return first(p.containers, func(m *container) bool { return m.name == name })
}

// existing returns the run that the runtime has under a key, or nil.
func (p *pod) existing(id lifecycle.RunID) *run {
	return first(p.container(id.Name).runs, func(r *run) bool { return r.attempt == id.Attempt && !r.removed })
}

func (p *pod) existingSandbox(attempt uint32) *sandbox {
	return first(p.sandboxes, func(s *sandbox) bool { return s.attempt == attempt && !s.removed })
}

func (p *pod) runs(yield func(*run) bool) {
	for _, m := range p.containers {
		for _, r := range m.runs {
			if !yield(r) {
				return
			}
		}
	}
}

// find returns the first run that passes a test, or nil.
func (p *pod) find(test func(*run) bool) *run {
	for r := range p.runs {
		if test(r) {
			return r
		}
	}
	return nil
}

func (r *run) alive() bool { return r.state == backend.Running }
func (r *run) ran() bool   { return r.state != backend.Created && !r.interrupted }

// stoppedAsUnknown reports whether the agent may have decided to stop a run because the
// runtime lost track of it. An exit code of 0 is then no success.
func (r *run) stoppedAsUnknown() bool { return r.wasUnknown && r.exit != nil }

// lastRan returns the newest run that took place, or nil.
func (m *container) lastRan() *run {
	for _, r := range slices.Backward(m.runs) {
		if r.ran() {
			return r
		}
	}
	return nil
}

// lost reports whether the evidence of a run's end was destroyed before the agent
// had stored it. The agent must take such a run to have failed.
func (r *run) lost() bool { return r.removed && !r.exitKnown }

// mayHaveEnded reports whether a run has an end, true or presumed, that passes a test.
func (r *run) mayHaveEnded(test func(code int32) bool) bool {
	return r.exit != nil && !r.interrupted && test(r.exit.Code) || r.lost() && test(codeKilled) || r.removed && r.forgedExit && r.adopted && test(0)
}

// mayHaveEnded reports whether the agent may take a container's last run to have ended
// in a way that passes a test. That includes one which went before it was started.
func (m *container) mayHaveEnded(test func(code int32) bool) bool {
	for _, r := range slices.Backward(m.runs) {
		if r.mayHaveEnded(test) {
			return true
		}
		if r.ran() {
			break
		}
	}
	return false
}

func (p *pod) leadsTo(m *container, s afterExit) func(int32) bool {
	return func(code int32) bool { return p.scenario.afterExit(m.containerScenario, code) == s }
}

// mayBeFinished reports whether a container may be taken to have finished for good.
func (p *pod) mayBeFinished(m *container) bool { return m.mayHaveEnded(p.leadsTo(m, noRestart)) }

// caughtByRestartAll reports whether an exit may have asked for a restart of all
// containers while a run existed.
func (r *run) caughtByRestartAll() bool {
	p := r.pod
	return r.container.role != ephemeral && p.scenario.mayRestartAll() && nil != p.find(func(trigger *run) bool {
		return trigger.mayHaveEnded(p.leadsTo(trigger.container, restartAll)) &&
			!slices.ContainsFunc(trigger.container.runs, func(next *run) bool {
				return next.ran() && trigger.serial < next.serial && next.serial <= r.serial
			})
	})
}

// reasonToEnd returns why a pod may end though nobody deleted it, or "".
func (w *world) reasonToEnd(p *pod) string {
	failedForGood := func(m *container) bool {
		cutShort := slices.ContainsFunc(m.runs, (*run).stoppedAsUnknown) && cmp.Or(m.policy, p.scenario.policy) == v1.RestartPolicyNever
		return m.role == initial && (cutShort || m.mayHaveEnded(func(code int32) bool { return code != 0 && p.leadsTo(m, noRestart)(code) }))
	}
	// The API server keeps a start time in whole seconds.
	overdue := w.now+time.Second >= p.admittedAt+time.Duration(p.scenario.deadline)*time.Second || p.wallTimed && w.clockStepped
	switch {
	case p.foreignTerminal:
		return "another writer's phase"
	case p.evicted != "":
		return "eviction"
	case p.rejected:
		return "rejection"
	case p.scenario.deadline != 0 && p.admittedAt != 0 && overdue:
		return "its deadline"
	case slices.ContainsFunc(p.containers, failedForGood):
		return "a failed init container"
	case !slices.ContainsFunc(p.containers, func(m *container) bool { return m.role == regular && !p.mayBeFinished(m) }):
		return "completion"
	case p.scenario.policy == v1.RestartPolicyNever && p.lostSandbox:
		return "a lost sandbox"
	}
	return ""
}

// reasonToStop returns why a run may be stopped though nobody deleted its pod, or "".
func (w *world) reasonToStop(r *run) string {
	switch {
	case r.replaceable != "" || r.failure != "":
		return cmp.Or(r.replaceable, r.failure)
	case r.wasUnknown:
		return "an unknown state"
	case !r.sandbox.ready || slices.ContainsFunc(r.pod.sandboxes, func(s *sandbox) bool { return s.attempt > r.sandbox.attempt }):
		return "its sandbox"
	case r.pod.find(func(other *run) bool { return other.sandbox != r.sandbox && other.sandbox.attempt == r.sandbox.attempt }) != nil:
		// A call that timed out made it under the number of one that was removed, so the
		// pod was never initialized in it.
		return "its sandbox"
	case r.caughtByRestartAll():
		return "a restart of all containers"
	}
	return w.reasonToEnd(r.pod)
}
