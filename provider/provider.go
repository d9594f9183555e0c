// Package provider runs a virtual-kubelet provider as a Kubernetes node, in place
// of virtual-kubelet's own controllers. Only the program's main changes.
//
//   - A deleted pod goes as soon as the provider reports it stopped or missing.
//   - A change of status alone causes no call.
//   - A failed lookup is not absence, and a failed call is retried for ever.
//   - A reused name waits for the old pod, and never inherits its status.
//   - A terminal phase is never rewritten, other writers' conditions survive, and
//     a damaged status is repaired.
//   - A call that hangs or panics holds up no other pod.
//
// This package is a module of its own. virtual-kubelet's interfaces bring in
// k8s.io/apiserver and the whole clientset, and raise the versions of gRPC and
// golang.org/x, which no other user of keelet should have to take. Use it with
// the same version of github.com/keelet/keelet.
package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/virtual-kubelet/virtual-kubelet/node"
	"github.com/virtual-kubelet/virtual-kubelet/node/nodeutil"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/providernode"
)

// Config describes a node. Name, API and NewProvider are required.
type Config struct {
	// Name is that of the Node, which is created if it does not exist.
	Name string
	// API reaches the API server. Its certificate files are read once.
	API *rest.Config
	// NewProvider is what nodeutil.NewNode takes; see also [FromHandler]. It is
	// called at the start of each Run, and may set the metadata, spec and status of
	// the Node that it is given. No label, capacity or condition is added to those.
	//
	// Calls for different pods are concurrent, and calls for one are not.
	NewProvider nodeutil.NewProviderFunc
	// SkipDownwardAPIResolution leaves env and envFrom for the provider to resolve.
	SkipDownwardAPIResolution bool
	// Server, if set, serves the provider's logs, exec, attach, port-forward and stats.
	Server *keelet.Server
	// Log defaults to no logging. The provider's own logger is the one in Run's context.
	Log *slog.Logger
}

// Node is a Kubernetes node whose pods a provider runs.
type Node struct {
	config  Config
	running atomic.Bool
}

// New returns a node. It checks and starts nothing; [Node.Run] does.
func New(config Config) *Node { return &Node{config: config} }

// Run runs the node until the context ends, and then returns nil with its
// goroutines gone. The Node stays in the cluster and its pods stay with the
// provider, for the next Run to adopt.
//
// It fails on a wrong Config or an error from NewProvider. It also fails if a call
// to the provider has not returned ten seconds after the context ended, and leaves
// that call behind.
func (n *Node) Run(ctx context.Context) error {
	if n.running.Swap(true) {
		return fmt.Errorf("node %q is running already", n.config.Name)
	}
	defer n.running.Store(false)
	if err := n.config.run(ctx); err != nil {
		return fmt.Errorf("node %q: %w", n.config.Name, err)
	}
	return nil
}

func (c *Config) run(ctx context.Context) error {
	self := apinode.Virtual{Name: c.Name, API: c.API, Server: (*apinode.Server)(c.Server), Log: cmp.Or(c.Log, slog.New(slog.DiscardHandler))}
	err := self.Validate()
	if c.NewProvider == nil {
		err = errors.Join(err, errors.New("no NewProvider is given"))
	}
	if err != nil {
		return err
	}
	client, err := self.Connect()
	if err != nil {
		return err
	}
	defer client.Disconnect()

	pods := providernode.NewPodCache()
	given, closeListers := newListers(ctx, client, pods)
	defer closeListers()
	given.Node = defaultNode(c.Name)
	provider, nodeProvider, err := c.NewProvider(given)
	if err != nil {
		return fmt.Errorf("making the provider: %w", err)
	} else if provider == nil {
		return errors.New("NewProvider returned no provider")
	}
	template := given.Node.DeepCopy()
	self.Labels, self.Taints = template.Labels, template.Spec.Taints
	if err := self.Validate(); err != nil {
		return fmt.Errorf("the provider's Node: %w", err)
	}

	parts := providernode.Config{
		Self: self, Client: client, Node: template, Pods: pods, RawEnv: c.SkipDownwardAPIResolution,
		Provider: provider, NodeProvider: nodeProvider, Handler: routes(provider, pods, self.Log),
	}
	if wrapped, ok := provider.(handlerOnly); ok {
		parts.Provider = wrapped.PodLifecycleHandler
	}
	if notifier, ok := parts.Provider.(node.PodNotifier); ok {
		parts.NotifyPods = notifier.NotifyPods
	}
	return providernode.Run(ctx, parts)
}

// defaultNode has the labels by which pods select a virtual-kubelet node, and the
// empty conditions that providers fill in.
func defaultNode(name string) *v1.Node {
	n := &v1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"type": "virtual-kubelet", "kubernetes.io/role": "agent", v1.LabelHostname: name},
	}}
	n.Status.Phase = v1.NodePending
	for _, kind := range []v1.NodeConditionType{v1.NodeReady, v1.NodeDiskPressure, v1.NodeMemoryPressure, v1.NodePIDPressure, v1.NodeNetworkUnavailable} {
		n.Status.Conditions = append(n.Status.Conditions, v1.NodeCondition{Type: kind})
	}
	return n
}

// FromHandler is for a provider that has only the methods of a PodLifecycleHandler,
// and perhaps of a PodNotifier. The NodeProvider may be nil.
func FromHandler(handler node.PodLifecycleHandler, nodeProvider node.NodeProvider) nodeutil.NewProviderFunc {
	return func(nodeutil.ProviderConfig) (nodeutil.Provider, node.NodeProvider, error) {
		if handler == nil {
			return nil, nil, errors.New("FromHandler was given no handler")
		}
		if whole, ok := handler.(nodeutil.Provider); ok {
			return whole, nodeProvider, nil
		}
		return handlerOnly{handler}, nodeProvider, nil
	}
}
