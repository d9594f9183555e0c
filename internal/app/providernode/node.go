package providernode

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/base/version"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/serve/server"
)

const subscribeWait = time.Second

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
	Self   apinode.Virtual
	Client *kube.Client
	// Node is the provider's first description of the Node.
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
	p := &pods{
		Config: &c, log: c.Self.Log, listed: make(chan struct{}), subscribed: make(chan struct{}),
		names: map[types.NamespacedName]*name{}, envs: map[types.UID]*podenv.Pod{},
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reported atomic.Pointer[v1.Node]
	self := c.Self.NodeConfig(c.Client)
	self.Backend, self.Reported = &pinger{pods: p, node: ctx}, reported.Load
	self.Template = &v1.Node{ObjectMeta: c.Node.ObjectMeta, Spec: c.Node.Spec}
	self.Template.Name, self.Template.ResourceVersion = c.Self.Name, ""
	api, err := apinode.New(apinode.Config{Node: self, Provider: p})
	if err != nil {
		return err
	}
	defer api.Close()
	p.api = api
	p.env = podenv.New(podenv.Config{Objects: api.Objects, Events: api.Events, Log: p.log})
	report := func(node *v1.Node) {
		node = node.DeepCopy()
		if node != nil {
			reported.Store(node)
			p.setNode(node)
			api.Updater.Refresh()
		}
	}
	if c.NodeProvider == nil {
		report(markedReady(c.Node))
	} else {
		report(c.Node)
	}

	loops := wait.Loops{api.Run}
	loops.Add(func(ctx context.Context) { p.run(ctx, report) })
	if c.Self.Server != nil {
		serve, err := c.Self.Listen(c.Client, server.Config{Handler: c.Handler})
		if err != nil {
			return err
		}
		loops = append(loops, serve)
	}
	err = loops.Run(ctx)
	cancel()
	return errors.Join(err, p.close())
}

// markedReady returns a copy that is ready, for a provider that has no NodeProvider to
// say so. One that has removed the condition keeps it out.
func markedReady(node *v1.Node) *v1.Node {
	node = node.DeepCopy()
	node.Status.Phase = v1.NodeRunning
	for i, c := range node.Status.Conditions {
		if c.Type == v1.NodeReady {
			node.Status.Conditions[i] = v1.NodeCondition{Type: c.Type, Status: v1.ConditionTrue, Reason: "KubeletReady", Message: "Kubelet is ready"}
		}
	}
	return node
}

// subscribeToNode waits for NotifyNodeStatus to return, but not long for one that
// runs its loop in the caller's goroutine.
func (p *pods) subscribeToNode(ctx context.Context, report func(*v1.Node)) {
	if p.NodeProvider == nil {
		return
	}
	returned := make(chan struct{})
	p.work.Go(func() {
		defer close(returned)
		p.NodeProvider.NotifyNodeStatus(ctx, report)
	})
	select {
	case <-returned:
	case <-time.After(subscribeWait):
	}
}

// setNode passes on the parts of the Node that the downward API can show.
func (p *pods) setNode(reported *v1.Node) {
	shown := *reported
	shown.Name, shown.Status.Allocatable = p.Self.Name, v1.ResourceList{}
	maps.Copy(shown.Status.Allocatable, reported.Status.Capacity)
	maps.Copy(shown.Status.Allocatable, reported.Status.Allocatable)
	p.env.SetNode(&shown)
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
	// node is the context of the whole run. A ping may outlast the wait for it.
	node context.Context
	// answer is that of the ping in flight. No other ping begins while it hangs.
	answer chan error
}

func (p *pinger) Info(ctx context.Context) (backend.Info, error) {
	info := backend.Info{Name: "provider", Version: version.Keelet}
	select {
	case <-p.subscribed:
	case <-ctx.Done():
		return info, errors.New("the node's pods have not been listed yet")
	}
	if p.NodeProvider == nil {
		return info, nil
	}
	if p.answer == nil {
		answer := make(chan error, 1)
		p.answer = answer
		p.work.Go(func() { answer <- p.lookUp(p.node, p.NodeProvider.Ping) })
	}
	select {
	case err := <-p.answer:
		p.answer = nil
		return info, err
	case <-ctx.Done():
		return info, errors.New("the provider does not answer a ping")
	}
}
