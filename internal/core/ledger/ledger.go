package ledger

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
	"github.com/keelet/keelet/internal/core/plugins"
)

// Config describes the agent.
type Config struct {
	Sources []podspec.Source
	// Backends are by runtime class. "" serves the classes that are not named.
	Backends   map[string]Backend
	Protection Protection
	TurnedOff  TurnedOff
	// ListsAllResources says that the node has none of a standard resource that its Node leaves
	// out, such as a size of huge pages. A virtual node may just not count it.
	ListsAllResources bool
	// RereadsNode says that the caller carries out [ReadNode].
	RereadsNode bool

	// Placer is nil on a node that gives pods no devices, CPUs or NUMA memory. The other two then count for nothing.
	Placer *placement.Placer
	// Inventory is the one before any [Ledger.SetInventory].
	Inventory   placement.Inventory
	Inheritance Inheritance
}

// Backend is what the ledger must know of a backend.
type Backend struct {
	// Admit is the backend's [backend.Admitter], or nil.
	Admit func(*v1.Pod) error
	// Swaps is the backend's [backend.Swapper], or nil.
	Swaps                     func(*v1.Pod, *v1.Container) bool
	CanResize, CollectsImages bool
}

// Ledger is the node's account of its pods. It is not safe for concurrent use.
type Ledger struct {
	config Config
	node   *v1.Node
	// entries are in the order of arrival.
	entries []*entry
	byUID   map[types.UID]*entry
	// listedSources holds the sources that have delivered a full list.
	listedSources map[podspec.Source]bool
	// listedBackends holds the backends that have listed their pods.
	listedBackends map[string]bool
	// found are the pods in the runtimes that no source has named yet.
	found []foundPod
	// removedEarly has the pods that were removed before their backend's first listing, which may still show them.
	removedEarly []types.UID

	inventory placement.Inventory
	// unclaimed holds the inherited grants of the pods that have no entry.
	unclaimed map[types.UID]*placement.Grant
	// present is from the default backend's last listing, and nil before the first.
	present map[types.UID]presence
	// held and sharedCPUs are what was last announced.
	held       []*placement.Grant
	sharedCPUs string
	// pinning is set once containers are kept to the shared CPUs.
	pinning, announced, settled bool

	eviction     *eviction.Manager
	shuttingDown bool
	// nodeReads counts the [ReadNode] orders.
	nodeReads struct{ begun, ended int }

	orders []Order
}

// New returns a ledger that has reserved the resources of the recorded pods, and the orders
// that restore their state machines.
func New(config Config, records []*lifecycle.Record) (*Ledger, []Order) {
	l := &Ledger{
		config: config, byUID: map[types.UID]*entry{},
		listedSources: map[podspec.Source]bool{}, listedBackends: map[string]bool{},
		eviction: eviction.New(config.Protection.Policy, config.Backends[""].CollectsImages),
	}
	l.inventory = placement.Inventory{Pools: map[v1.ResourceName]placement.Pool{}, Incomplete: config.Inventory.Incomplete}
	maps.Copy(l.inventory.Pools, config.Inventory.Pools)
	l.inheritGrants()
	for _, r := range records {
		if _, ok := config.Backends[r.Backend]; !ok {
			continue
		}
		e := l.spawn(r.Identity, r)
		e.admitted, e.gone, e.reservation = r.Admitted, r.Gone, reserved
		e.suspended = r.Origin.IsStatic() && r.Ending.Cause == lifecycle.CauseShutdown
		if len(r.Pod.Spec.Containers) > 0 {
			e.wanted = r.Pod
			e.grant(r.Pod)
		}
		switch {
		case r.Ended:
			e.reservation = released
		case r.Ending.Cause != "" || r.Gone:
			e.reservation = releasing
		}
		l.tell(e, lifecycle.Tick{})
	}
	l.announceGrants()
	return l, l.flush()
}

// Put adds or updates a pod.
func (l *Ledger) Put(origin podspec.Source, pod *v1.Pod) []Order {
	l.put(origin, pod)
	return l.admitAndFlush()
}

// Gone removes a pod. Only the source that asked for it can.
func (l *Ledger) Gone(origin podspec.Source, uid types.UID) []Order {
	if e := l.byUID[uid]; e != nil && e.source() == origin {
		l.drop(e)
	}
	return l.admitAndFlush()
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
	if !l.listedSources[origin] {
		l.listedSources[origin] = true
		l.emit(SourceListed{origin})
	}
	l.collectOrphans()
	return l.admitAndFlush()
}

// SourcesListed reports whether every source has delivered a full list.
func (l *Ledger) SourcesListed() bool {
	return !slices.ContainsFunc(l.config.Sources, func(source podspec.Source) bool { return !l.listedSources[source] })
}

// Known returns the pods of a source that are wanted, as far as the ledger knows.
func (l *Ledger) Known(origin podspec.Source) []*v1.Pod {
	var pods []*v1.Pod
	for _, e := range l.entries {
		if e.source() != origin {
			continue
		}
		if e.successor != nil {
			pods = append(pods, e.successor)
		} else if !e.gone && e.wanted != nil {
			pods = append(pods, e.wanted)
		}
	}
	return pods
}

// Notice takes a pod's report of how far it has got with stopping and cleaning up.
func (l *Ledger) Notice(uid types.UID, notice lifecycle.Notice) []Order {
	e := l.byUID[uid]
	if e == nil {
		return nil
	}
	switch notice {
	case lifecycle.Terminating:
		e.beginRelease()
	case lifecycle.ResourcesFreed:
		e.reservation = released
	case lifecycle.StorageFreed:
		l.route(l.eviction.PodStopped(uid))
	case lifecycle.DiskReclaimed, lifecycle.NothingToReclaim:
		l.route(l.eviction.ContainersCollected(uid, notice == lifecycle.DiskReclaimed))
	case lifecycle.TornDown:
		e.tornDown = true
	case lifecycle.Forgotten:
		delete(l.byUID, uid)
		l.entries = slices.DeleteFunc(l.entries, func(other *entry) bool { return other == e })
		if !l.listedBackends[e.id.Backend] {
			l.removedEarly = append(l.removedEarly, uid)
		}
		l.eviction.Forget(uid)
		l.emit(Forget{uid})
		if e.successor != nil {
			l.put(e.successorOrigin, e.successor)
		}
	}
	return l.admitAndFlush()
}

// SetNode takes the Node. No pod is admitted before the first call. A later call does not
// affect the pods that have been admitted.
func (l *Ledger) SetNode(node *v1.Node) []Order {
	old, facts := l.node, factsOf(node)
	l.node = node
	if l.config.Placer != nil {
		l.inventory.Awaited = plugins.Awaited(node)
	}
	l.route(l.eviction.InheritConditions(node))
	if old == nil || !equality.Semantic.DeepEqual(factsOf(old), facts) {
		for _, e := range l.entries {
			l.tell(e, facts)
		}
	}
	return l.admitAndFlush()
}

func (l *Ledger) put(origin podspec.Source, pod *v1.Pod) {
	e := l.byUID[pod.UID]
	switch {
	case e == nil:
		e = l.spawn(lifecycle.Identity{
			UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Origin: origin, Backend: l.backendOf(pod),
		}, nil)
		l.adoptFound(e)
	case e.id.Origin != origin && !e.gone:
		// A UID belongs to the source that used it first.
		return
	case l.startsAnew(e, pod):
		l.drop(e)
		e.successor, e.successorOrigin = pod, origin
		return
	case e.confirmed && e.wanted == pod:
		return
	}
	e.wanted = pod
	if !e.confirmed {
		e.confirmed = true
		l.emit(Expect{Pod: pod, Origin: origin})
		if e.admitted {
			l.beginGrantCheck(e)
		}
	}
	l.grantAndTell(e, l.resizeProblem(e))

	finished := origin == podspec.SourceAPI && podspec.Terminal(pod.Status.Phase)
	if pod.DeletionTimestamp == nil && !finished {
		return
	}
	if e.reservation == requested && e.admittedEarlier() {
		l.admit(e)
	}
	e.beginRelease()
}

// startsAnew reports whether a spec with an entry's UID is a new pod, which must wait for
// the entry's pod to be removed.
func (l *Ledger) startsAnew(e *entry, pod *v1.Pod) bool {
	resumed := e.suspended && !l.shuttingDown
	return e.gone || rewritten(e, pod) || resumed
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
	l.emit(Spawn{Identity: id, Record: record})
	l.claimGrant(e, record)
	if l.node != nil {
		l.tell(e, factsOf(l.node))
	}
	return e
}

// drop tells a pod that its source no longer wants it.
func (l *Ledger) drop(e *entry) {
	e.successor = nil
	if !e.gone {
		e.gone = true
		e.beginRelease()
		l.tell(e, lifecycle.Gone{})
	}
}

func (l *Ledger) emit(order Order) { l.orders = append(l.orders, order) }

func (l *Ledger) tell(e *entry, in lifecycle.Input) {
	l.emit(Tell{UID: e.id.UID, Input: in})
}

// admitAndFlush admits and resizes the pods that now can be, and returns the orders so far.
func (l *Ledger) admitAndFlush() []Order {
	l.admitWaiting()
	l.retryResizes()
	l.announceGrants()
	l.announceSettled()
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
		if h.Features != nil && ptr.Deref(h.Features.RecursiveReadOnlyMounts, false) {
			facts.RecursiveReadOnly = append(facts.RecursiveReadOnly, h.Name)
		}
	}
	return facts
}
