// Package node keeps the Node object: it registers it, renews its lease, and
// holds its status to the facts, whoever else writes to it.
package node

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/kube"
)

const (
	maxRetry = 2 * time.Second
	// patience is how long static pods wait for a server that does not answer.
	patience = time.Second
)

// Events takes the node's events. It never blocks.
type Events interface {
	Node(eventType, reason, message string)
}

// Runtime is what runs the node's pods. It may also be a [backend.NodeDescriber]
// and a [backend.PodCIDRSetter].
type Runtime interface {
	Info(ctx context.Context) (backend.Info, error)
}

// Config configures a [Keeper]. AwaitPressure, Health, Template, Reported and Deleted
// are optional.
type Config struct {
	Description
	Client  *kube.Client
	Backend Runtime
	// AwaitPressure leaves the Node's pressure conditions as they are until the first
	// [Keeper.SetPressure].
	AwaitPressure bool
	// EnforcesAllocatable says that a runtime which is ready has bounded the pods' cgroup.
	EnforcesAllocatable bool
	// Health, if it fails, makes the node not ready. It must not block. See
	// [Keeper.Refresh].
	Health func() error
	// Template and Reported are for a provider that describes its own Node. The Node is
	// created from Template, and its labels, annotations and status follow Reported.
	// Neither Node is modified. Of the description only Name and Port are then written.
	Template *v1.Node
	Reported func() *v1.Node
	// Register lets the Keeper create the Node, unless it has seen it deleted.
	Register bool
	// CheckEvery is how often the facts are read, and ReportEvery how often a
	// status is written though nothing has changed.
	CheckEvery, ReportEvery time.Duration
	LeaseDuration           time.Duration
	// MaxImages bounds the images in the status, unless it is negative.
	MaxImages int
	// PodCIDRs are given to the runtime while the Node has none.
	PodCIDRs []string

	// Changed is given the Node at first, and when its identity, labels, taints,
	// addresses or resources change. If the server has none to show, it gets
	// [Description.Node]. It must not block.
	Changed func(*v1.Node)
	// Deleted is called when the Node has gone. It must not block.
	Deleted func()
	Events  Events
	Log     *slog.Logger
}

// Keeper keeps one Node.
type Keeper struct {
	cfg  Config
	read chan struct{}
	// Each has room for one wake-up.
	statusDue, factsDue, leaseDue chan struct{}
	// short is nil while it is not known what the node is short of.
	short atomic.Pointer[shortages]

	mu   sync.Mutex
	self *Description
	// registering is set until the Node has what a start brings up to date.
	registering bool
	// lastUID is that of the last Node that was held, and deleted is set once it has gone.
	lastUID types.UID
	deleted bool
	// held is the server's copy. It is nil if there is none, or none was listed.
	held   *v1.Node
	listed bool
	facts  *facts
	told   *v1.Node
}

// New returns a Keeper. It starts nothing.
func New(cfg Config) *Keeper {
	k := &Keeper{
		cfg: cfg, self: &cfg.Description, registering: cfg.Register, read: make(chan struct{}),
		statusDue: make(chan struct{}, 1), factsDue: make(chan struct{}, 1), leaseDue: make(chan struct{}, 1),
	}
	if !cfg.AwaitPressure {
		k.short.Store(new(shortages))
	}
	return k
}

// SetPressure gives the pressure conditions that hold. It does not block. If Changed
// calls it, no write for that Node goes without them.
func (k *Keeper) SetPressure(conditions []v1.NodeConditionType) {
	k.short.Store(new(shortages(conditions)))
	wake(k.statusDue)
}

// SetIPs gives the node's addresses, in place of those of the description.
func (k *Keeper) SetIPs(ips []netip.Addr) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.self = k.self.WithIPs(ips)
	wake(k.statusDue)
	if k.held != nil {
		k.showLocked(k.held, false)
	} else if k.told != nil && !k.deleted {
		k.showLocked(k.told, false)
	}
}

// Read is closed once Changed has been given the Node that the server holds.
func (k *Keeper) Read() <-chan struct{} { return k.read }

// Run keeps the Node until the context ends. Its loops are apart so that neither
// the runtime nor a status write can hold up the lease.
func (k *Keeper) Run(ctx context.Context) {
	k.cfg.Events.Node(v1.EventTypeNormal, "Starting", "Starting keelet.")
	var loops sync.WaitGroup
	loops.Go(func() { k.watch(ctx) })
	loops.Go(func() { k.gather(ctx) })
	loops.Go(func() { k.report(ctx) })
	loops.Go(func() { k.heartbeat(ctx) })
	select {
	case <-time.After(patience):
		k.makeDo()
	case <-k.read:
	case <-ctx.Done():
	}
	loops.Wait()
}

func (k *Keeper) watch(ctx context.Context) {
	trouble := kube.Trouble{Log: k.cfg.Log, Task: "watch the Node"}
	k.cfg.Client.Nodes().Follow(ctx, kube.Follower[*v1.Node]{
		Selector: kube.Named(k.cfg.Name),
		MaxRetry: maxRetry,
		Replace: func(all []*v1.Node) {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.listed = true
			if len(all) > 0 {
				k.holdLocked(all[0])
				return
			}
			if !k.cfg.Register && k.lastUID == "" {
				k.cfg.Log.Warn("the Node does not exist and registerNode is false; waiting for it", "node", k.cfg.Name)
			}
			k.dropLocked()
		},
		Put: k.see, Delete: k.seeDeleted,
		Listed: func(err error) {
			trouble.Note(err)
			if err != nil {
				k.makeDo()
			}
		},
	})
}

// makeDo lets static pods start on local facts.
func (k *Keeper) makeDo() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.told == nil {
		k.told = k.self.Node()
		k.cfg.Changed(k.told)
	}
}

// see takes a copy from the watch or from an answer, unless a newer one is held.
func (k *Keeper) see(node *v1.Node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.deleted && node.UID == k.lastUID {
		return // The answer to a write was overtaken by the deletion.
	}
	if k.held != nil {
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, k.held.ResourceVersion); err == nil && order <= 0 {
			return
		}
	}
	k.holdLocked(node)
}

func (k *Keeper) seeDeleted(node *v1.Node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held != nil && k.held.UID == node.UID {
		k.dropLocked()
	}
}

// dropLocked notes that the server has no such Node.
func (k *Keeper) dropLocked() {
	wake(k.statusDue)
	if k.held == nil {
		return
	}
	k.held, k.deleted = nil, true
	k.cfg.Log.Warn("the Node was deleted; it is not registered again until a restart", "node", k.cfg.Name)
	if k.cfg.Deleted != nil {
		k.cfg.Deleted()
	}
}

func (k *Keeper) holdLocked(node *v1.Node) {
	old, returned := k.held, k.deleted
	k.held, k.lastUID, k.deleted = node, node.UID, false
	wake(k.statusDue)
	if returned {
		wake(k.leaseDue)
	}
	if old == nil || !equality.Semantic.DeepEqual(old.Spec.PodCIDRs, node.Spec.PodCIDRs) {
		wake(k.factsDue)
	}
	if was, cordoned := old != nil && old.Spec.Unschedulable, node.Spec.Unschedulable; was != cordoned {
		k.announce(map[bool]string{true: "NodeNotSchedulable", false: "NodeSchedulable"}[cordoned])
	}
	k.showLocked(node, returned)
}

// describedLocked returns a copy of a Node with the description laid over it.
func (k *Keeper) describedLocked(node *v1.Node) *v1.Node {
	if k.registering {
		node = k.self.registerAgain(node)
	}
	return k.self.apply(node)
}

// showLocked gives a Node to Changed, always or if it differs in a way that matters
// to pods.
func (k *Keeper) showLocked(node *v1.Node, always bool) {
	// The server's status may be a previous run's, or missing.
	view := k.describedLocked(node)
	view.Status.Images = nil
	if node.Status.NodeInfo.BootID != k.cfg.System.BootID {
		view.Status.Conditions = nil // They are about another boot.
	}
	if always || k.told == nil || differsForPods(k.told, view) {
		first := view.UID != "" && (k.told == nil || k.told.UID == "")
		k.told = view
		k.cfg.Changed(view)
		if first {
			close(k.read)
		}
	}
}

func differsForPods(a, b *v1.Node) bool {
	equal := equality.Semantic.DeepEqual
	return a.UID != b.UID || !maps.Equal(a.Labels, b.Labels) || !equal(a.Spec.Taints, b.Spec.Taints) ||
		!equal(a.Status.Allocatable, b.Status.Allocatable) || !equal(a.Status.Addresses, b.Status.Addresses)
}

func (k *Keeper) announce(reason string) {
	k.cfg.Events.Node(v1.EventTypeNormal, reason, "Node "+k.cfg.Name+" status is now: "+reason)
}

func wake(due chan<- struct{}) {
	select {
	case due <- struct{}{}:
	default:
	}
}
