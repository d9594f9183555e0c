// Package ledger decides what concerns more than one pod: which pods exist, who
// gets capacity, host ports and names, and what is an orphan.
//
// Like package lifecycle it is pure. Each method takes in one piece of news and
// returns the [Order]s that follow from it.
package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Config describes the agent.
type Config struct {
	Sources []podspec.Source
	// Backends are by runtime class. "" serves the classes that are not named.
	Backends   map[string]Backend
	Protection Protection
	TurnedOff  TurnedOff
	// RereadsNode says that the caller carries out [ReadNode].
	RereadsNode bool
}

// Backend is what the ledger must know of a backend.
type Backend struct {
	// Admit is the backend's [backend.Admitter], or nil.
	Admit func(*v1.Pod) error
	// Swaps is the backend's [backend.Swapper], or nil.
	Swaps                     func(*v1.Pod, *v1.Container) bool
	CanResize, CollectsImages bool
}

// Order is work for the ledger's caller. Orders are carried out in order.
type Order interface{ order() }

// Spawn makes a pod's state machine, from its record if it has one.
type Spawn struct {
	lifecycle.Identity
	Record *lifecycle.Record
}

// Tell gives an input to a pod's state machine.
type Tell struct {
	UID   types.UID
	Input lifecycle.Input
}

// Expect tells the publisher of a pod that has no status yet.
type Expect struct {
	Pod    *v1.Pod
	Origin podspec.Source
}

// Forget drops a pod's state machine, which has finished.
type Forget struct{ UID types.UID }

// SourceListed says that each pod of a source's first list has been expected.
type SourceListed struct{ Origin podspec.Source }

func (Spawn) order()        {}
func (Tell) order()         {}
func (Expect) order()       {}
func (Forget) order()       {}
func (SourceListed) order() {}

// Ledger is the node's account of its pods. It is not safe for concurrent use.
type Ledger struct {
	config Config
	node   *v1.Node
	// entries are in the order of arrival.
	entries []*entry
	byUID   map[types.UID]*entry
	// listed holds the sources that have delivered a full list.
	listed map[podspec.Source]bool
	// runtimes holds the backends that have been listed.
	runtimes map[string]bool
	// unclaimed are the pods in the runtimes that no source has spoken for yet.
	unclaimed []finding

	pressure     pressure
	images       images
	shuttingDown bool
	// nodeReads counts the [ReadNode] orders.
	nodeReads struct{ begun, ended int }

	orders []Order
}

// claim is a pod's hold on the node.
type claim int

const (
	waiting claim = iota
	holding
	// leaving still holds, but others wait for it instead of being rejected.
	leaving
	released
)

type entry struct {
	id    lifecycle.Identity
	claim claim
	// wanted is the source's spec, and granted the same with the resources that the
	// pod holds. Both are nil for an orphan.
	wanted, granted *v1.Pod
	requests        v1.ResourceList
	// successor is the spec of a new pod with this UID. It waits for this one to go.
	successor       *v1.Pod
	successorOrigin podspec.Source

	admitted bool
	// confirmed is set once the source has named the pod to this agent process.
	confirmed bool
	// running is set if the runtime had a sandbox of it when the agent started.
	running  bool
	gone     bool
	tornDown bool
	// evicted is set once it was chosen for the node's sake, and evictedSoftly while a
	// hard threshold could still cut its grace period short.
	evicted, evictedSoftly bool
	// shedding is set while it owes the answer to a [lifecycle.Shed], and awaited if an
	// eviction waits for that.
	shedding, awaited bool
	// suspended marks a static pod that a shutdown ended. It starts anew afterwards.
	suspended bool
	// nodeRead is the number of the [ReadNode] that must end before the pod is rejected, or 0.
	nodeRead int
	// held and resize are what the pod was last told.
	held, resize lifecycle.Problem
}

// New returns a ledger that has granted what the records hold, and the orders that
// bring those pods back.
func New(config Config, records []*lifecycle.Record) (*Ledger, []Order) {
	l := &Ledger{
		config: config, byUID: map[types.UID]*entry{},
		listed: map[podspec.Source]bool{}, runtimes: map[string]bool{},
		pressure: newPressure(config.Protection),
	}
	for _, r := range records {
		if _, ok := config.Backends[r.Backend]; !ok {
			continue
		}
		e := l.spawn(r.Identity, r)
		e.admitted, e.gone, e.claim = r.Admitted, r.Gone, holding
		e.suspended = r.Origin.IsStatic() && r.Ending.Cause == lifecycle.CauseShutdown
		if len(r.Pod.Spec.Containers) > 0 {
			e.wanted = r.Pod
			e.grant(r.Pod)
		}
		switch {
		case r.Ended:
			e.claim = released
		case r.Ending.Cause != "" || r.Gone:
			e.claim = leaving
		}
		l.tell(e, lifecycle.Tick{})
	}
	return l, l.flush()
}

// Put adds or updates a pod.
func (l *Ledger) Put(origin podspec.Source, pod *v1.Pod) []Order {
	l.put(origin, pod)
	return l.settle()
}

// Gone removes a pod. Only the source that asked for it can.
func (l *Ledger) Gone(origin podspec.Source, uid types.UID) []Order {
	if e := l.byUID[uid]; e != nil && e.source() == origin {
		l.drop(e)
	}
	return l.settle()
}

// Replace takes a source's whole list.
func (l *Ledger) Replace(origin podspec.Source, pods []*v1.Pod) []Order {
	named := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		named[pod.UID] = true
	}
	for _, e := range l.entries {
		if e.source() == origin && !named[e.id.UID] {
			l.drop(e)
		}
	}
	oldestFirst := slices.Clone(pods)
	slices.SortStableFunc(oldestFirst, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for _, pod := range oldestFirst {
		l.put(origin, pod)
	}
	if !l.listed[origin] {
		l.listed[origin] = true
		l.orders = append(l.orders, SourceListed{origin})
	}
	l.collectOrphans()
	return l.settle()
}

// Known returns the pods of a source that are wanted, as far as the ledger knows.
func (l *Ledger) Known(origin podspec.Source) []*v1.Pod {
	var pods []*v1.Pod
	for _, e := range l.entries {
		switch {
		case e.source() != origin:
		case e.successor != nil:
			pods = append(pods, e.successor)
		case !e.gone && e.wanted != nil:
			pods = append(pods, e.wanted)
		}
	}
	return pods
}

// Notice takes in what a pod says of its end.
func (l *Ledger) Notice(uid types.UID, notice lifecycle.Notice) []Order {
	e := l.byUID[uid]
	if e == nil {
		return nil
	}
	switch notice {
	case lifecycle.Terminating:
		e.leave()
	case lifecycle.ResourcesFreed:
		e.claim = released
	case lifecycle.StorageFreed:
		if e == l.pressure.victim {
			l.victimStopped()
		}
	case lifecycle.DiskReclaimed, lifecycle.NothingToReclaim:
		l.noteShed(e, notice == lifecycle.DiskReclaimed)
	case lifecycle.TornDown:
		e.tornDown = true
	case lifecycle.Forgotten:
		delete(l.byUID, uid)
		l.entries = slices.DeleteFunc(l.entries, func(other *entry) bool { return other == e })
		l.orders = append(l.orders, Forget{uid})
		if e.successor != nil {
			l.put(e.successorOrigin, e.successor)
		}
	}
	return l.settle()
}

// SetNode takes in the Node. No pod is admitted before the first call, and none is
// judged again after a later one.
func (l *Ledger) SetNode(node *v1.Node) []Order {
	old, facts := l.node, factsOf(node)
	l.node = node
	l.inheritConditions(node)
	if old == nil || !equality.Semantic.DeepEqual(factsOf(old), facts) {
		for _, e := range l.entries {
			l.tell(e, facts)
		}
	}
	return l.settle()
}

func (l *Ledger) put(origin podspec.Source, pod *v1.Pod) {
	e := l.byUID[pod.UID]
	switch {
	case e == nil:
		e = l.spawn(lifecycle.Identity{
			UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Origin: origin, Backend: l.backendOf(pod),
		}, nil)
		e.running = l.claimFinding(e)
	case e.id.Origin != origin && !e.gone:
		// A UID belongs to the source that used it first.
		return
	case e.gone || rewritten(e, pod) || e.suspended && !l.shuttingDown:
		l.drop(e)
		e.successor, e.successorOrigin = pod, origin
		return
	case e.confirmed && e.wanted == pod:
		return
	}
	if !e.confirmed {
		e.confirmed = true
		l.orders = append(l.orders, Expect{Pod: pod, Origin: origin})
	}
	e.wanted = pod
	l.resize(e, true)

	if pod.DeletionTimestamp != nil || origin == podspec.SourceAPI && podspec.Terminal(pod.Status.Phase) {
		if e.claim == waiting && e.incumbent() {
			l.admit(e)
		}
		e.leave()
	}
}

// rewritten reports whether a manifest that fixes its UID now describes another pod.
func rewritten(e *entry, pod *v1.Pod) bool {
	if !e.id.Origin.IsStatic() || e.wanted == nil || e.wanted == pod {
		return false
	}
	return e.id.Name != pod.Name || e.id.Namespace != pod.Namespace || !equality.Semantic.DeepEqual(&e.wanted.Spec, &pod.Spec)
}

func (l *Ledger) backendOf(pod *v1.Pod) string {
	if class := pod.Spec.RuntimeClassName; class != nil {
		if _, ok := l.config.Backends[*class]; ok {
			return *class
		}
	}
	return ""
}

func (l *Ledger) spawn(id lifecycle.Identity, record *lifecycle.Record) *entry {
	e := &entry{id: id}
	l.entries, l.byUID[id.UID] = append(l.entries, e), e
	l.orders = append(l.orders, Spawn{Identity: id, Record: record})
	if l.node != nil {
		l.tell(e, factsOf(l.node))
	}
	return e
}

func (l *Ledger) drop(e *entry) {
	e.successor = nil
	if !e.gone {
		e.gone = true
		e.leave()
		l.tell(e, lifecycle.Gone{})
	}
}

// source returns the source that has the say over a UID. A successor may be of another
// than the orphan that it waits for.
func (e *entry) source() podspec.Source {
	if e.successor != nil {
		return e.successorOrigin
	}
	return e.id.Origin
}

// leave counts a pod that was never admitted as leaving too, since the runtime may
// hold something of it all the same.
func (e *entry) leave() { e.claim = max(e.claim, leaving) }

func (l *Ledger) tell(e *entry, in lifecycle.Input) {
	l.orders = append(l.orders, Tell{UID: e.id.UID, Input: in})
}

// settle grants what can now be granted, and returns the orders so far.
func (l *Ledger) settle() []Order {
	l.review()
	return l.flush()
}

func (l *Ledger) flush() []Order {
	orders := l.orders
	l.orders = nil
	return orders
}

// factsOf returns what a pod's status needs of the Node.
func factsOf(node *v1.Node) lifecycle.Node {
	facts := lifecycle.Node{IPs: podspec.HostIPs(node)}
	for _, h := range node.Status.RuntimeHandlers {
		if h.Name == "" && h.Features != nil && h.Features.RecursiveReadOnlyMounts != nil {
			facts.RecursiveReadOnly = *h.Features.RecursiveReadOnlyMounts
		}
	}
	return facts
}
