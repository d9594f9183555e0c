// Package podenv works out what a pod's containers are given: environment,
// command line, resolver, host names, images and the contents of the volumes
// that are fed from API objects.
//
// It computes and never puts in place: files reach a pod through its backend.
// Errors carry a [backend.Class], and never hold the value of a Secret.
package podenv

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/credentials"
)

// Config configures an [Env]. Every field may be left out.
type Config struct {
	// Objects is nil on a node with no API server.
	Objects Objects
	// Identity is nil outside a cluster. Projected volumes then leave out tokens,
	// certificates, trust bundles and a kube-root-ca.crt that does not exist.
	Identity Identity

	// Storage is nil on a node that mounts no volume through a driver.
	Storage Storage

	// ClusterDNS lists the cluster's name servers. Without any, pods get the host's.
	ClusterDNS    []string
	ClusterDomain string
	// ResolvConf is the path of the host's resolver configuration. Empty means none.
	ResolvConf string
	// Forwarder, if set, is a server that stands in for those of ResolvConf in a pod with a
	// network of its own.
	Forwarder string
	// ReachesNoService, if set, picks the pods that get neither ClusterDNS nor the Services' variables.
	ReachesNoService func(pod *v1.Pod) bool
	// HostsFile is what pods on the host's network start from. Default /etc/hosts.
	HostsFile string
	// Remote says that the pods' host may not be this machine. What they would take
	// from its resolver and its hosts file is then left to the backend.
	Remote bool
	// ExtraHosts gives a pod further entries for its /etc/hosts. It must not
	// block. See [Env.HostsChanged].
	ExtraHosts func(pod *v1.Pod) []v1.HostAlias
	// AwaitHosts may hold a container's creation back until ExtraHosts has more to say.
	AwaitHosts func(ctx context.Context, namespace string)

	// Keyring holds the node's own registry credentials.
	Keyring *credentials.Keyring
	// Grants keeps a pod from using an image that only another pod's credentials
	// could pull. Without it, any pod may use any image that is present.
	Grants *credentials.Grants
	// MaxParallelPulls bounds the pulls in progress. Zero means no bound.
	MaxParallelPulls int
	// PullQPS and PullBurst bound how fast pulls begin. A PullQPS of zero means no bound.
	PullQPS, PullBurst int

	// NoEnvFiles and NoTrustBundles are set by the feature gates that turn those off.
	NoEnvFiles, NoTrustBundles bool

	Events Events
	Log    *slog.Logger
}

// Env holds what the pods of one node share.
type Env struct {
	cfg Config
	// node is nil until SetNode, which adopted pods do not wait for.
	node  atomic.Pointer[v1.Node]
	pulls *pulls
	// keying holds a token while a key is made. An RSA key takes a processor for seconds, and a pod may ask for hundreds.
	keying chan struct{}

	mu   sync.Mutex
	pods map[*Pod]struct{}
}

// New returns an Env. It starts nothing.
func New(cfg Config) *Env {
	if cfg.Objects == nil {
		cfg.Objects = noObjects{}
	}
	cfg.HostsFile = cmp.Or(cfg.HostsFile, "/etc/hosts")
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	return &Env{cfg: cfg, pulls: newPulls(cfg.MaxParallelPulls, cfg.PullQPS, cfg.PullBurst), keying: make(chan struct{}, 1), pods: map[*Pod]struct{}{}}
}

// SetNode gives the node, for its allocatable resources and its labels.
func (e *Env) SetNode(node *v1.Node) {
	old := e.node.Swap(node)
	if old == nil || !sameResources(old.Status.Allocatable, node.Status.Allocatable) {
		for _, p := range e.openPods() {
			p.markVolumesStale(showsPod)
		}
	}
}

// HostsChanged marks the /etc/hosts of some running pods as stale, and does not wait.
// Call it when [Config.ExtraHosts] has a new answer, and for a pod whose container
// has started, since that may have been described before the last call.
func (e *Env) HostsChanged(of func(types.UID) bool) {
	for _, p := range e.openPods() {
		if of(p.spec.Load().UID) {
			p.listener.HostsStale()
		}
	}
}

func (e *Env) openPods() []*Pod {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.pods))
}

func sameResources(a, b v1.ResourceList) bool {
	return maps.EqualFunc(a, b, resource.Quantity.Equal)
}
