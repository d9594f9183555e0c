// Package node maintains the Node object. It registers it, renews its lease, and keeps
// its status true, even if another writer changes it.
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
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/nodereport"
	"github.com/keelet/keelet/internal/core/plugins"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/kube"
)

const (
	maxRetry = 2 * time.Second
	// firstListTimeout is how long static pods wait for a server that does not answer.
	firstListTimeout = time.Second
)

// Events takes the node's events. It never blocks.
type Events interface {
	Node(eventType, reason, message string)
}

// Runtime is what runs the node's pods. It may also be a [backend.NodeDescriber],
// a [backend.NodeReporter] and a [backend.PodCIDRSetter].
type Runtime interface {
	Info(ctx context.Context) (backend.Info, error)
}

// Config configures a [Updater]. AwaitPressure, Health, Template, Reported, Deleted
// and Volumes are optional.
type Config struct {
	Description
	Client  *kube.Client
	Backend Runtime
	// AwaitPressure leaves the Node's pressure conditions as they are until the first
	// [Updater.SetPressure].
	AwaitPressure bool
	// EnforcesAllocatable says that a runtime which is ready has bounded the pods' cgroup.
	EnforcesAllocatable bool
	// Health, if it fails, makes the node not ready. It must not block. See
	// [Updater.Refresh].
	Health func() error
	// Template and Reported are for a provider that describes its own Node. The Node is
	// created from Template, and its labels, annotations and status follow Reported.
	// Neither Node is modified. Of the description only Name and Port are then written.
	Template *v1.Node
	Reported func() *v1.Node
	// Register lets the Updater create the Node, unless it has seen it deleted.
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
	// Volumes is given the Node's lists of volumes, at first and when they change. It must not block.
	Volumes func(volumes.NodeStatus)
	Events  Events
	Log     *slog.Logger
}

// Updater maintains one Node.
type Updater struct {
	cfg  Config
	read chan struct{}
	// These are apart so that neither the runtime nor a status write can delay the lease.
	reporter, gatherer, heartbeat wait.Job
	// pressure is nil until the pressure conditions are known.
	pressure atomic.Pointer[shortages]
	storage  atomic.Pointer[storage]

	mu   sync.Mutex
	self *Description
	// registering is set until the Node has the fields that each start updates.
	registering bool
	// lastUID is that of the last Node that was seen, and deleted is set once it has gone.
	lastUID types.UID
	deleted bool
	// stored is the server's copy. It is nil if there is none, or none was listed.
	stored *v1.Node
	listed bool
	facts  *facts
	told   *v1.Node
	// writtenInUse is the newest generation of volumesInUse that the server has had. toldVolumes may be nil.
	writtenInUse uint64
	toldVolumes  *volumes.NodeStatus
	// reports follows the backend's, and sending is the part of them that is being written.
	reports nodereport.Tracker
	sending nodereport.Fields
}

// New returns an Updater. It starts nothing.
func New(cfg Config) *Updater {
	u := &Updater{cfg: cfg, registering: cfg.Register, read: make(chan struct{})}
	u.self = &u.cfg.Description
	u.storage.Store(&storage{})
	if !cfg.AwaitPressure {
		u.pressure.Store(new(shortages))
	}
	return u
}

// SetPressure gives the pressure conditions that are true. It does not block. If Changed
// calls it, the next write of that Node already has them.
func (u *Updater) SetPressure(conditions []v1.NodeConditionType) {
	u.pressure.Store(new(shortages(conditions)))
	u.reporter.Wake()
}

// SetIPs gives the node's addresses, in place of those of the description.
func (u *Updater) SetIPs(ips []netip.Addr) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.self = u.self.WithIPs(ips)
	u.reporter.Wake()
	if u.stored != nil {
		u.notifyLocked(u.stored, false)
	} else if u.told != nil && !u.deleted {
		u.notifyLocked(u.told, false)
	}
}

// SetDevices gives the device plugins' resources, in place of those of the description.
func (u *Updater) SetDevices(counts plugins.DeviceCounts) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !maps.Equal(u.self.Devices, counts) {
		changed := *u.self
		changed.Devices, u.self = counts, &changed
		u.reporter.Wake()
	}
}

// Read is closed once Changed has been given the Node that the server holds.
func (u *Updater) Read() <-chan struct{} { return u.read }

// Start maintains the Node until the context ends.
func (u *Updater) Start(ctx context.Context, group *sync.WaitGroup) {
	u.cfg.Events.Node(v1.EventTypeNormal, "Starting", "Starting keelet.")
	u.followReports(ctx, group)
	group.Go(func() { u.watch(ctx) })
	u.gatherer.Start(ctx, group, u.gathering())
	u.reporter.Start(ctx, group, u.reporting())
	u.heartbeat.Start(ctx, group, u.renewing())
	group.Go(func() {
		select {
		case <-time.After(firstListTimeout):
			u.useLocalNode()
		case <-u.read:
		case <-ctx.Done():
		}
	})
}

func (u *Updater) watch(ctx context.Context) {
	errorLog := kube.ErrorLog{Log: u.cfg.Log, Task: "watch the Node"}
	u.cfg.Client.FollowNode(ctx, u.cfg.Name, kube.Follower[*v1.Node]{
		Replace: func(all []*v1.Node) {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.listed = true
			if len(all) > 0 {
				u.storeLocked(all[0])
				return
			}
			if !u.cfg.Register && u.lastUID == "" {
				u.cfg.Log.Warn("the Node does not exist and registerNode is false; waiting for it", "node", u.cfg.Name)
			}
			u.dropLocked()
		},
		Put: u.observe, Delete: u.observeDeletion,
		Listed: func(err error) {
			errorLog.Note(err)
			if err != nil {
				u.useLocalNode()
			}
		},
	})
}

// useLocalNode gives Changed a Node made from the description, so that static pods can start.
func (u *Updater) useLocalNode() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.told == nil {
		u.told = u.withFieldsLocked(u.self.Node(), u.reports.Expected(nil))
		u.cfg.Changed(u.told)
	}
}

// observe takes a copy from the watch or from a response, unless a newer one is known.
func (u *Updater) observe(node *v1.Node) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.deleted && node.UID == u.lastUID {
		return // The answer to a write was overtaken by the deletion.
	}
	if u.stored != nil {
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, u.stored.ResourceVersion); err == nil && order <= 0 {
			return
		}
	}
	u.storeLocked(node)
}

func (u *Updater) observeDeletion(node *v1.Node) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.stored != nil && u.stored.UID == node.UID {
		u.dropLocked()
	}
}

// dropLocked notes that the server has no such Node.
func (u *Updater) dropLocked() {
	u.reporter.Wake()
	if u.stored == nil {
		return
	}
	u.stored, u.deleted = nil, true
	u.cfg.Log.Warn("the Node was deleted; it is not registered again until a restart", "node", u.cfg.Name)
	if u.cfg.Deleted != nil {
		u.cfg.Deleted()
	}
}

func (u *Updater) storeLocked(node *v1.Node) {
	old, returned := u.stored, u.deleted
	u.stored, u.lastUID, u.deleted = node, node.UID, false
	u.reporter.Wake()
	if returned {
		u.heartbeat.Wake()
	}
	if old == nil || !equality.Semantic.DeepEqual(old.Spec.PodCIDRs, node.Spec.PodCIDRs) {
		u.gatherer.Wake()
	}
	if was, cordoned := old != nil && old.Spec.Unschedulable, node.Spec.Unschedulable; was != cordoned {
		u.announce(map[bool]string{true: "NodeNotSchedulable", false: "NodeSchedulable"}[cordoned])
	}
	u.notifyLocked(node, returned)
	u.reportVolumesLocked()
}

// describedLocked returns a copy of a Node with the description laid over it.
func (u *Updater) describedLocked(node *v1.Node) *v1.Node {
	if u.registering {
		node = u.self.registerAgain(node)
	}
	return u.self.apply(node)
}

// notifyLocked gives a Node to Changed, always or if it differs in a way that matters
// to pods.
func (u *Updater) notifyLocked(node *v1.Node, always bool) {
	// The server's status may be a previous run's, or missing.
	view := u.withFieldsLocked(u.describedLocked(node), u.reports.Expected(node))
	view.Status.Images = nil
	if node.Status.NodeInfo.BootID != u.cfg.System.BootID {
		view.Status.Conditions = nil // They are about another boot.
	}
	if always || u.told == nil || differsForPods(u.told, view) {
		first := view.UID != "" && (u.told == nil || u.told.UID == "")
		u.told = view
		u.cfg.Changed(view)
		if first {
			close(u.read)
			u.heartbeat.Wake()
		}
	}
}

func differsForPods(a, b *v1.Node) bool {
	equal := equality.Semantic.DeepEqual
	return a.UID != b.UID || !maps.Equal(a.Labels, b.Labels) || !equal(a.Spec.Taints, b.Spec.Taints) ||
		!equal(a.Status.Allocatable, b.Status.Allocatable) || !equal(a.Status.Addresses, b.Status.Addresses)
}

func (u *Updater) announce(reason string) {
	u.cfg.Events.Node(v1.EventTypeNormal, reason, "Node "+u.cfg.Name+" status is now: "+reason)
}
