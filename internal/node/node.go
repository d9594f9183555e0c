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

// Description is what does not change while the agent runs.
type Description struct {
	Name string
	// Labels, Taints and ProviderID apply when the Node is created.
	Labels     map[string]string
	Taints     []v1.Taint
	ProviderID string
	// ExternalCloud leaves the Node's addresses to a cloud controller. GivenIPs is
	// what the operator asked that to prefer.
	ExternalCloud bool
	GivenIPs      string
	IPs           []netip.Addr
	// Port is that of the HTTPS API.
	Port                  int32
	Capacity, Allocatable v1.ResourceList
	System                v1.NodeSystemInfo
	DeclaredFeatures      []string
	// Withdrawn holds extended resources that nothing provides any more.
	Withdrawn []v1.ResourceName
}

// Config configures a [Keeper]. All but AwaitPressure and Reported is required.
type Config struct {
	Description
	Client  *kube.Client
	Backend Runtime
	// AwaitPressure leaves the Node's pressure conditions as they are until the first
	// [Keeper.SetPressure].
	AwaitPressure bool
	// Reported, if set, returns the runtime's own account of the Node, which
	// overrules the description and is never modified. See [Keeper.Refresh].
	Reported func() *v1.Node
	// Register lets the Keeper create the Node, again too if it is deleted.
	Register bool
	// CheckEvery is how often the facts are read, and ReportEvery how often a
	// status is written though nothing has changed.
	CheckEvery, ReportEvery time.Duration
	LeaseDuration           time.Duration
	// MaxImages bounds the images in the status, unless it is negative.
	MaxImages int

	// Changed is given the Node at first, and when its identity, labels, taints,
	// addresses or resources change. If the server has none to show, it gets
	// [Description.Node]. It must not block.
	Changed func(*v1.Node)
	Events  Events
	Log     *slog.Logger
}

// Keeper keeps one Node.
type Keeper struct {
	cfg  Config
	read chan struct{}
	// Each has room for one wake-up.
	statusDue, factsDue chan struct{}
	// short is nil while it is not known what the node is short of.
	short atomic.Pointer[shortages]

	mu sync.Mutex
	// held is the server's copy. It is nil if there is none, or none was listed.
	held   *v1.Node
	listed bool
	facts  *facts
	told   *v1.Node
}

// New returns a Keeper. It starts nothing.
func New(cfg Config) *Keeper {
	k := &Keeper{cfg: cfg, read: make(chan struct{}), statusDue: make(chan struct{}, 1), factsDue: make(chan struct{}, 1)}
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
			if !k.cfg.Register {
				k.cfg.Log.Warn("the Node does not exist and registerNode is false; waiting for it", "node", k.cfg.Name)
			}
			k.holdLocked(nil)
		},
		Put: k.see,
		Delete: func(node *v1.Node) {
			k.mu.Lock()
			defer k.mu.Unlock()
			if k.held != nil && k.held.UID == node.UID {
				k.cfg.Log.Warn("the Node was deleted", "node", node.Name)
				k.holdLocked(nil)
			}
		},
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
		k.told = k.cfg.Node()
		k.cfg.Changed(k.told)
	}
}

// see takes a copy from the watch or from an answer, unless a newer one is held.
func (k *Keeper) see(node *v1.Node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held != nil {
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, k.held.ResourceVersion); err == nil && order <= 0 {
			return
		}
	}
	k.holdLocked(node)
}

func (k *Keeper) holdLocked(node *v1.Node) {
	old := k.held
	k.held = node
	wake(k.statusDue)
	if node == nil {
		return
	}
	if old == nil || !equality.Semantic.DeepEqual(old.Spec.PodCIDRs, node.Spec.PodCIDRs) {
		wake(k.factsDue)
	}
	if cordoned := node.Spec.Unschedulable; old != nil && old.Spec.Unschedulable != cordoned {
		k.announce(map[bool]string{true: "NodeNotSchedulable", false: "NodeSchedulable"}[cordoned])
	}

	// The server's status may be a previous run's, or missing.
	view := k.cfg.apply(node)
	view.Status.Images = nil
	if node.Status.NodeInfo.BootID != k.cfg.System.BootID {
		view.Status.Conditions = nil // They are about another boot.
	}
	if k.told == nil || differsForPods(k.told, view) {
		first := k.told == nil || k.told.UID == ""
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
