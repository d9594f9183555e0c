package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// pod is the truth about one UID.
type pod struct {
	plan *podPlan
	uid  types.UID
	luck luck
	// spec is the newest that its source had, or nil before it is added.
	spec *v1.Pod
	// told is the newest that an agent was given.
	told *v1.Pod
	// wanted is set while its source has it, and has not deleted it.
	wanted  bool
	members []*member

	// The runtime and the disk hold these.
	directory, mounted bool
	volumes            volumeState
	sandboxes          []*sandbox
	record             *lifecycle.Record
	// refusedUntil is until when the API server turns down its status. Once the pod is
	// deleted, that is for good.
	refusedUntil time.Duration
	// unrecorded is set while the record lags because writes fail or hang.
	unrecorded bool

	// excused is until when a fault may delay all of the pod, and excusedStop its end.
	excused, excusedStop time.Duration
	// lastEcho is when the last late call or event has arrived, and a relist has followed it.
	lastEcho time.Duration
	// readded is when it was last added, and damaged when another writer last harmed its status.
	readded, damaged time.Duration
	life
}

// life is what the checks remember of one incarnation of a pod.
type life struct {
	// dropped is set once its source has deleted it. It is owed time until graceEnds.
	dropped   bool
	graceEnds time.Duration
	// killBy is the earliest deadline that the agent must know, since killByKnown.
	killBy, killByKnown time.Duration
	// admittedAt is zero until it is first admitted.
	admittedAt time.Duration
	rejected   bool
	// sentenced is set once another writer has given it a terminal phase.
	sentenced bool
	// amnesia is set once an agent has started without a record, or with one that lagged.
	amnesia bool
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

// member is one of a pod's containers, with every run that it has had.
type member struct {
	*containerPlan
	runs []*run
	// leastCPU and mostCPU bound what its spec has ever asked for.
	leastCPU, mostCPU int64
	excused           time.Duration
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
	pod     *pod
	member  *member
	sandbox *sandbox
	attempt uint32
	// serial orders all runs by their creation.
	serial      int
	id, hash    string
	image       string
	milliCPU    int64
	state       backend.State
	exit        *backend.Exit
	startedWall time.Time
	started     time.Duration
	exited      time.Duration
	// obscure is set while the runtime reports its state as unknown.
	obscure bool
	removed bool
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
	// filled is since when its layer has taken all of the disk, or zero.
	filled time.Duration

	dealings
}

// dealings is what has passed between the agent and a run.
type dealings struct {
	startAsked bool
	// stopAsked is zero until the first Stop is issued.
	stopAsked time.Duration
	// replaceable names a change that allows it to be stopped and run again, whatever its policy.
	replaceable string
	// accused names a failure that allows it to be stopped.
	accused string
	// outlivedSandbox is set if its sandbox ended before the agent knew of its exit.
	outlivedSandbox bool
	// wasObscure is set if the runtime has ever lost track of it.
	wasObscure bool
	// exitKnown is set while the agent has no excuse for not knowing its exit.
	exitKnown bool
	// adopted is set if it has outlived an agent.
	adopted bool
	// forgotten is set if it is older than an agent's amnesia.
	forgotten bool
	// slandered is set once another writer has given it a false exit, under its ID.
	slandered               bool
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

func newPod(index int, plan *podPlan) *pod {
	p := &pod{plan: plan, uid: uidOf(index), luck: luck{owner: uint64(index) + 1}}
	for i := range plan.containers {
		p.addMember(&plan.containers[i])
	}
	return p
}

func (p *pod) addMember(c *containerPlan) {
	p.members = append(p.members, &member{containerPlan: c, leastCPU: c.milliCPU, mostCPU: c.milliCPU})
}

func (p *pod) String() string { return string(p.uid) }
func (r *run) String() string { return fmt.Sprintf("%s#%d (%s)", r.member.name, r.attempt, r.id) }

func (p *pod) origin() podspec.Source {
	if p.plan.static {
		return podspec.SourceFile
	}
	return podspec.SourceAPI
}

func (p *pod) ref() backend.PodRef {
	return backend.PodRef{UID: p.uid, Namespace: namespace, Name: p.plan.name}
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

func (p *pod) member(name string) *member {
	return first(p.members, func(m *member) bool { return m.name == name })
}

// held returns the run that the runtime holds under a key, or nil.
func (p *pod) held(id lifecycle.RunID) *run {
	return first(p.member(id.Name).runs, func(r *run) bool { return r.attempt == id.Attempt && !r.removed })
}

func (p *pod) heldSandbox(attempt uint32) *sandbox {
	return first(p.sandboxes, func(s *sandbox) bool { return s.attempt == attempt && !s.removed })
}

func (p *pod) runs(yield func(*run) bool) {
	for _, m := range p.members {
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
func (r *run) stoppedAsUnknown() bool { return r.wasObscure && r.exit != nil }

// lastRan returns the newest run that took place, or nil.
func (m *member) lastRan() *run {
	for _, r := range slices.Backward(m.runs) {
		if r.ran() {
			return r
		}
	}
	return nil
}

// lost reports whether the evidence of a run's end was destroyed before the agent
// had it safe. For all that the agent can know, such a run failed.
func (r *run) lost() bool { return r.removed && !r.exitKnown }

// mayHaveEnded reports whether a run has an end, true or presumed, that passes a test.
func (r *run) mayHaveEnded(test func(code int32) bool) bool {
	return r.exit != nil && !r.interrupted && test(r.exit.Code) || r.lost() && test(codeKilled) || r.removed && r.slandered && r.adopted && test(0)
}

// mayHaveEnded reports whether the agent may take a container's last run to have ended
// in a way that passes a test. That includes one which went before it was started.
func (m *member) mayHaveEnded(test func(code int32) bool) bool {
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

func (p *pod) leadsTo(m *member, s sequel) func(int32) bool {
	return func(code int32) bool { return p.plan.after(m.containerPlan, code) == s }
}

// mayRest reports whether a container may be taken to have finished for good.
func (p *pod) mayRest(m *member) bool { return m.mayHaveEnded(p.leadsTo(m, rest)) }

// retirable reports whether an exit may have asked for a restart of all containers
// while a run existed.
func (r *run) retirable() bool {
	p := r.pod
	return r.member.role != ephemeral && p.plan.mayRestartAll() && nil != p.find(func(trigger *run) bool {
		return trigger.mayHaveEnded(p.leadsTo(trigger.member, allAgain)) &&
			!slices.ContainsFunc(trigger.member.runs, func(next *run) bool {
				return next.ran() && trigger.serial < next.serial && next.serial <= r.serial
			})
	})
}

// reasonToEnd returns why a pod may end though nobody deleted it, or "".
func (w *world) reasonToEnd(p *pod) string {
	failedForGood := func(m *member) bool {
		cutShort := slices.ContainsFunc(m.runs, (*run).stoppedAsUnknown) && cmp.Or(m.policy, p.plan.policy) == v1.RestartPolicyNever
		return m.role == initial && (cutShort || m.mayHaveEnded(func(code int32) bool { return code != 0 && p.leadsTo(m, rest)(code) }))
	}
	// The API server keeps a start time in whole seconds.
	overdue := w.now+time.Second >= p.admittedAt+time.Duration(p.plan.deadline)*time.Second || p.wallTimed && w.clockStepped
	switch {
	case p.sentenced:
		return "another writer's phase"
	case p.evicted != "":
		return "eviction"
	case p.rejected:
		return "rejection"
	case p.plan.deadline != 0 && p.admittedAt != 0 && overdue:
		return "its deadline"
	case slices.ContainsFunc(p.members, failedForGood):
		return "a failed init container"
	case !slices.ContainsFunc(p.members, func(m *member) bool { return m.role == regular && !p.mayRest(m) }):
		return "completion"
	case p.plan.policy == v1.RestartPolicyNever && p.lostSandbox:
		return "a lost sandbox"
	}
	return ""
}

// reasonToStop returns why a run may be stopped though nobody deleted its pod, or "".
func (w *world) reasonToStop(r *run) string {
	switch {
	case r.replaceable != "" || r.accused != "":
		return cmp.Or(r.replaceable, r.accused)
	case r.wasObscure:
		return "an unknown state"
	case !r.sandbox.ready || slices.ContainsFunc(r.pod.sandboxes, func(s *sandbox) bool { return s.attempt > r.sandbox.attempt }):
		return "its sandbox"
	case r.pod.find(func(other *run) bool { return other.sandbox != r.sandbox && other.sandbox.attempt == r.sandbox.attempt }) != nil:
		// A call that timed out made it under the number of one that was removed, so the
		// pod was never initialized in it.
		return "its sandbox"
	case r.retirable():
		return "a restart of all containers"
	}
	return w.reasonToEnd(r.pod)
}
