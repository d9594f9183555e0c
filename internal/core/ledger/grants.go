package ledger

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// reasonPluginUnavailable is shown by a pod that waits for a device plugin.
const reasonPluginUnavailable = "DevicePluginUnavailable"

// Inheritance is what the node's checkpoints say when the agent starts.
type Inheritance struct {
	// Grants overrule the records, since a checkpoint is written first.
	Grants map[types.UID]*placement.Grant
	// Guesses come from the runtime, or from a checkpoint that is damaged. They serve only pods without a record.
	Guesses map[types.UID]*placement.Grant
	// DevicesLost says that a pod without a record may have devices that neither of those names.
	DevicesLost bool
	// DevicesMissing says the same of the resources that are known to be a plugin's. A kubelet that
	// has had no plugin leaves no checkpoint either.
	DevicesMissing bool
	// Pinned says that the last agent kept containers to the shared CPUs.
	Pinned bool
}

// assignment is an entry's devices, exclusive CPUs and NUMA memory.
type assignment struct {
	grant *placement.Grant
	// recorded is set if the pod has a record.
	recorded bool
	// unchecked is set from when a pod that an earlier agent admitted is confirmed, until its grant is.
	unchecked bool
	// withdrawn is a grant that the pod has given up, until it has another. It must be placed again, even with a ready sandbox.
	withdrawn *placement.Grant
	// earmarked is kept from other pods while this one, which has preempted some, waits for admission.
	earmarked *placement.Grant
	// pending is what the pod was last told that it waits for.
	pending lifecycle.Problem
	advice  map[placement.Topic][]string
	// asking is the resource whose plugin has yet to answer an [AskPlugin].
	asking v1.ResourceName
	health map[string][]v1.ResourceStatus
}

func (a *assignment) withdraw() { a.grant, a.withdrawn = nil, cmp.Or(a.grant, a.withdrawn) }

// presence is what a listing shows of a pod.
type presence struct{ sandboxReady, containerAlive bool }

func presenceOf(pod backend.Pod) presence {
	return presence{
		sandboxReady:   slices.ContainsFunc(pod.Sandboxes, func(s backend.Sandbox) bool { return s.Ready }),
		containerAlive: slices.ContainsFunc(pod.Containers, func(c backend.Container) bool { return c.State != backend.Exited }),
	}
}

// places reports whether an entry's pod can be given a grant. Only the default backend's can.
func (l *Ledger) places(e *entry) bool { return l.config.Placer != nil && e.id.Backend == "" }

// holds reports whether the pod's grant is kept from others. It is until its last process has gone.
func (e *entry) holds() bool { return e.assigned.grant != nil && e.reservation != released }

// inheritGrants notes the grants of pods that may run, though they have no entry yet.
func (l *Ledger) inheritGrants() {
	inherited := &l.config.Inheritance
	l.unclaimed, l.pinning = maps.Clone(inherited.Guesses), inherited.Pinned
	if l.unclaimed == nil {
		l.unclaimed = map[types.UID]*placement.Grant{}
	}
	for uid, grant := range inherited.Grants {
		l.unclaimed[uid] = l.unclaimed[uid].Overlay(grant)
	}
}

// claimGrant gives a new entry what its pod was granted before the agent started.
func (l *Ledger) claimGrant(e *entry, record *lifecycle.Record) {
	if !l.places(e) {
		return
	}
	e.assigned = assignment{grant: l.unclaimed[e.id.UID], recorded: record != nil}
	delete(l.unclaimed, e.id.UID)
	if record != nil {
		e.assigned.grant = record.Grant.Overlay(l.config.Inheritance.Grants[e.id.UID])
		e.assigned.withdrawn = record.Withdrawn
		l.noteResources(e.assigned.grant)
		l.noteResources(e.assigned.withdrawn)
	}
	if e.assigned.grant != nil {
		l.tell(e, lifecycle.Granted{Grant: e.assigned.grant, Withdrawn: e.assigned.withdrawn})
	}
	if l.sharedCPUs != "" {
		l.tell(e, lifecycle.SharedCPUs(l.sharedCPUs))
	}
}

// notePresence takes a listing of the default backend. A grant whose pod is not there has no process.
func (l *Ledger) notePresence(pods []backend.Pod) {
	if l.config.Placer == nil {
		return
	}
	l.present = make(map[types.UID]presence, len(pods))
	for _, pod := range pods {
		l.present[pod.Ref.UID] = presenceOf(pod)
	}
	maps.DeleteFunc(l.unclaimed, func(uid types.UID, _ *placement.Grant) bool { return l.present[uid] == presence{} })
}

// beginGrantCheck keeps a pod that an earlier agent admitted from making a sandbox or container
// until its grant is known to stand. The pod must be told this before it may start.
func (l *Ledger) beginGrantCheck(e *entry) {
	if !l.places(e) {
		return
	}
	a := &e.assigned
	if !a.recorded {
		inherited := &l.config.Inheritance
		a.grant = placement.Adopt(e.wanted, a.grant, func(name v1.ResourceName) bool {
			return inherited.DevicesLost || inherited.DevicesMissing && l.inventory.Manages(name)
		})
	}
	if a.grant != nil || l.config.Placer.Needs(e.wanted, l.inventory) {
		a.unchecked = true
		l.awaitGrant(e, lifecycle.Problem{Message: "the container runtime has not said what it already runs"})
	} else {
		l.tell(e, lifecycle.Granted{})
	}
}

// checkGrants lets each such pod go on. One that runs keeps what it has, even if the machine or the
// policy has changed. Any other is placed again, and so waits for its plugins after a reboot.
func (l *Ledger) checkGrants() {
	for _, e := range l.entries {
		if !e.assigned.unchecked || e.reservation != reserved || l.present == nil {
			continue
		}
		switch found := l.present[e.id.UID]; {
		case found.sandboxReady && e.assigned.withdrawn == nil && !e.assigned.grant.HasUnknownDevices():
			l.assign(e, e.assigned.grant)
		case found.containerAlive:
			l.awaitGrant(e, lifecycle.Problem{Message: "its devices and CPUs are checked once all its containers have stopped"})
		default:
			l.placeAgain(e)
		}
	}
}

// placeAgain never rejects, since the pod has been admitted.
func (l *Ledger) placeAgain(e *entry) {
	if e.assigned.grant.HasUnknownDevices() {
		e.assigned.withdraw()
	}
	outcome, wait := l.place(e)
	switch {
	case outcome.Refusal != nil:
		// What it still holds may be what another such pod lacks.
		e.assigned.withdraw()
		l.awaitGrant(e, lifecycle.Problem(*outcome.Refusal))
	case wait.Message != "":
		l.awaitGrant(e, wait)
	default:
		l.assign(e, outcome.Grant)
	}
}

// placeAndAdmit admits a new pod that fits the node's capacity, if it can be placed too.
func (l *Ledger) placeAndAdmit(e *entry) {
	if !l.places(e) {
		l.admit(e)
		return
	}
	outcome, wait := l.place(e)
	switch {
	case outcome.Refusal != nil:
		l.reject(e, lifecycle.Problem(*outcome.Refusal))
	case wait.Message != "":
		l.postpone(e, wait)
	default:
		if outcome.Grant != nil || e.assigned.grant != nil {
			l.assign(e, outcome.Grant)
		}
		l.admit(e)
	}
}

// place returns a grant, a refusal, or else what the pod waits for.
func (l *Ledger) place(e *entry) (_ placement.Outcome, wait lifecycle.Problem) {
	placer := l.config.Placer
	if !placer.Needs(e.wanted, l.inventory) {
		return placement.Outcome{}, wait
	}
	outcome := placer.Place(l.placementRequest(e, func(*entry) bool { return true }))
	switch {
	case outcome.Unavailable != "":
		wait = lifecycle.Problem{Reason: reasonPluginUnavailable, Message: outcome.Unavailable}
	case outcome.Question != nil:
		l.askPlugin(e, *outcome.Question)
		wait.Message = "the device plugin of " + string(outcome.Question.Resource) + " is asked which devices it prefers"
	case outcome.Refusal != nil:
		request := l.placementRequest(e, func(other *entry) bool { return other.reservation != releasing })
		if placer.Place(request).Refusal == nil {
			return placement.Outcome{}, lifecycle.Problem{Message: "pods that are stopping still hold what it needs: " + outcome.Refusal.Message}
		}
	}
	return outcome, wait
}

// placementRequest asks for a pod's place beside the other pods that count.
func (l *Ledger) placementRequest(e *entry, counts func(*entry) bool) placement.Request {
	held := l.heldGrants(func(other *entry) bool { return other != e && counts(other) })
	for _, other := range l.entries {
		if other != e && other.reservation == requested && other.assigned.earmarked != nil {
			held = append(held, other.assigned.earmarked)
		}
	}
	return placement.Request{Pod: e.wanted, Inventory: l.inventory, Held: held, Previous: e.assigned.grant, Advice: e.assigned.advice}
}

// heldGrants returns the grants of the entries that count, and of the pods that have none yet.
func (l *Ledger) heldGrants(counts func(*entry) bool) (grants []*placement.Grant) {
	for _, e := range l.entries {
		if e.holds() && counts(e) {
			grants = append(grants, e.assigned.grant)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(l.unclaimed)) {
		grants = append(grants, l.unclaimed[uid])
	}
	return grants
}

// askPlugin puts one question at a time to each plugin, or every pod of a burst would be given the same advice.
func (l *Ledger) askPlugin(e *entry, question placement.Question) {
	if e.assigned.asking != "" || slices.ContainsFunc(l.entries, func(other *entry) bool { return other.assigned.asking == question.Resource }) {
		return
	}
	e.assigned.asking = question.Resource
	l.emit(AskPlugin{UID: e.id.UID, Question: question})
}

// Advised ends an [AskPlugin]. There are no devices if it has failed.
func (l *Ledger) Advised(order AskPlugin, devices []string) []Order {
	if e := l.byUID[order.UID]; e != nil && e.assigned.asking == order.Resource {
		if e.assigned.advice == nil {
			e.assigned.advice = map[placement.Topic][]string{}
		}
		e.assigned.advice[order.Topic], e.assigned.asking = devices, ""
	}
	return l.admitAndFlush()
}

func (l *Ledger) assign(e *entry, grant *placement.Grant) {
	a := &e.assigned
	a.grant, a.unchecked, a.withdrawn, a.pending, a.advice = grant, false, nil, lifecycle.Problem{}, nil
	l.tell(e, lifecycle.Granted{Grant: grant})
}

func (l *Ledger) awaitGrant(e *entry, why lifecycle.Problem) {
	if e.assigned.pending != why {
		e.assigned.pending = why
		l.tell(e, lifecycle.Granted{Grant: e.assigned.grant, Pending: why, Withdrawn: e.assigned.withdrawn})
	}
}

// Allocated takes a pod's grant with the answers of its plugins, from a [lifecycle.Checkpoint].
func (l *Ledger) Allocated(uid types.UID, grant *placement.Grant) []Order {
	if e := l.byUID[uid]; e != nil && e.holds() {
		e.assigned.grant = grant
	}
	return l.admitAndFlush()
}
