package delegate

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/member"
	"github.com/keelet/keelet/internal/podenv"
	"github.com/keelet/keelet/internal/server"
	"github.com/keelet/keelet/internal/version"
)

// Provider is virtual-kubelet's PodLifecycleHandler.
type Provider interface {
	CreatePod(ctx context.Context, pod *v1.Pod) error
	UpdatePod(ctx context.Context, pod *v1.Pod) error
	DeletePod(ctx context.Context, pod *v1.Pod) error
	GetPod(ctx context.Context, namespace, name string) (*v1.Pod, error)
	GetPodStatus(ctx context.Context, namespace, name string) (*v1.PodStatus, error)
	GetPods(ctx context.Context) ([]*v1.Pod, error)
}

// NodeProvider is virtual-kubelet's interface of that name.
type NodeProvider interface {
	Ping(ctx context.Context) error
	NotifyNodeStatus(ctx context.Context, changed func(*v1.Node))
}

// Config holds the parts of a node. NotifyPods and NodeProvider may be nil.
type Config struct {
	Self   member.Virtual
	Client *kube.Client
	// Node is the provider's first account of the Node.
	Node *v1.Node
	// Pods is filled with the node's pods.
	Pods *Cache[*v1.Pod]

	Provider     Provider
	NotifyPods   func(context.Context, func(*v1.Pod))
	NodeProvider NodeProvider
	// Handler serves the HTTPS API, if there is one.
	Handler http.Handler
	// RawEnv leaves env and envFrom for the provider to resolve.
	RawEnv bool
}

// Run runs the node until the context ends, and leaves its pods with the provider.
func Run(ctx context.Context, c Config) error {
	p := &pods{Config: &c, log: c.Self.Log, listed: make(chan struct{}), names: map[types.NamespacedName]*name{}, envs: map[types.UID]*podenv.Pod{}}
	var reported atomic.Pointer[v1.Node]
	keeper := c.Self.NodeConfig(c.Client, &pinger{pods: p})
	keeper.ProviderID, keeper.Reported = c.Node.Spec.ProviderID, reported.Load
	keeper.Changed = func(*v1.Node) {}
	p.joined = member.New(keeper, member.EventQPS, member.EventBurst)
	p.joined.Source.Observer = p

	objects := kube.NewObjects(c.Client)
	defer objects.Close()
	p.env = podenv.New(podenv.Config{Objects: objects, Events: p.joined.Events, Log: p.log})
	report := func(node *v1.Node) {
		if node = node.DeepCopy(); node != nil {
			reported.Store(node)
			p.setNode(keeper.Node(), node)
			p.joined.Keeper.Refresh()
		}
	}
	report(c.Node)

	loops := append(p.joined.Loops(), func(ctx context.Context) error { return p.joined.Source.Run(ctx, noSink{}) })
	loops.Add(p.run)
	if c.NodeProvider != nil {
		loops.Add(func(ctx context.Context) { c.NodeProvider.NotifyNodeStatus(ctx, report) })
	}
	if c.Self.Server != nil {
		serve, err := c.Self.Listen(c.Client, server.Config{Handler: c.Handler})
		if err != nil {
			return err
		}
		loops = append(loops, serve)
	}
	return errors.Join(loops.Run(ctx), p.close())
}

// setNode takes what variables can show of the node.
func (p *pods) setNode(defaults, reported *v1.Node) {
	maps.Copy(defaults.Status.Allocatable, reported.Status.Capacity)
	maps.Copy(defaults.Status.Allocatable, reported.Status.Allocatable)
	p.env.SetNode(defaults)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hostIPs = nil
	for _, address := range reported.Status.Addresses {
		if address.Type == v1.NodeInternalIP {
			p.hostIPs = append(p.hostIPs, address.Address)
		}
	}
}

// pinger shows a provider's health as a runtime's. It is not safe for concurrent use.
type pinger struct {
	*pods
	// answer is that of the ping in flight. One that hangs is not joined by more.
	answer chan error
}

func (p *pinger) Info(ctx context.Context) (backend.Info, error) {
	info := backend.Info{Name: "provider", Version: version.Keelet}
	if p.NodeProvider == nil {
		return info, nil
	}
	if p.answer == nil {
		answer := make(chan error, 1)
		p.answer = answer
		p.work.Go(func() { answer <- Recovered(p.log, func() error { return p.NodeProvider.Ping(ctx) }) })
	}
	select {
	case err := <-p.answer:
		p.answer = nil
		return info, err
	case <-ctx.Done():
		return info, errors.New("the provider does not answer a ping")
	}
}

// noSink takes the pod source's news. Custody needs every version of a pod, which
// only the observer is shown.
type noSink struct{}

func (noSink) Replace([]*v1.Pod) {}
func (noSink) Put(*v1.Pod)       {}
func (noSink) Gone(types.UID)    {}
func (noSink) Known() []*v1.Pod  { return nil }
