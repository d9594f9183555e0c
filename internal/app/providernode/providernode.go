// Package providernode runs a node whose pods are handed whole to a provider. Package
// providersync decides, and this one supplies the clock and makes the calls.
//
// It does not import virtual-kubelet, whose dependencies the agent must not share.
package providernode

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/providersync"
	"github.com/keelet/keelet/internal/core/statussync"
)

// lastWait is how long calls may take to return once their context has ended.
const lastWait = 10 * time.Second

// pods keeps a [providersync.Name] for each name. It is the pod watch's observer.
type pods struct {
	*Config
	api *apinode.Node
	env *podenv.Env
	log *slog.Logger
	// listed is closed once the API server's pods are known.
	listed chan struct{}
	// subscribed is closed once the provider has been given its callbacks.
	subscribed chan struct{}
	work       sync.WaitGroup
	// Polls are many, so they have a list of their own.
	changes, lookups linked

	// mu is never held during a call to the provider, which may notify from within.
	mu    sync.Mutex
	names map[types.NamespacedName]*name
	envs  map[types.UID]*podenv.Pod
	// hostIPs are the node's addresses.
	hostIPs []string
	// ctx is nil until calls may begin.
	ctx context.Context
}

type name struct {
	*providersync.Name
	timer *time.Timer
	// verb is that of the call in flight, which cancel ends.
	verb   providersync.Verb
	cancel context.CancelFunc
	// unlinkCreate is that of the last CreatePod, whose context stays linked to the
	// node's for as long as the name is in use.
	unlinkCreate func() bool
	// lastError keeps a failure that repeats from being logged again.
	lastError string
}

// update gives a name an input, and carries out what follows.
func (p *pods) update(key types.NamespacedName, input func(*providersync.Name)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.names[key]
	if n == nil {
		n = &name{Name: providersync.New(p.NotifyPods != nil)}
		p.names[key] = n
	}
	input(n.Name)
	p.stepLocked(key, n)
}

func (p *pods) stepLocked(key types.NamespacedName, n *name) {
	if n.timer != nil {
		n.timer.Stop()
	}
	if p.ctx == nil || p.ctx.Err() != nil {
		return
	}
	effects, wake := n.Next(time.Now())
	for _, effect := range effects {
		switch e := effect.(type) {
		case providersync.Call:
			p.beginLocked(key, n, e)
		case providersync.Cancel:
			n.cancel()
		case providersync.Publish:
			p.api.Publisher.Publish(e.Pod, podspec.SourceAPI, e.Status, e.Stopped)
		case providersync.Forget:
			p.api.Publisher.Forget(e.UID)
			if env := p.envs[e.UID]; env != nil {
				delete(p.envs, e.UID)
				p.work.Go(env.Close)
			}
		}
	}
	if n.Idle() {
		delete(p.names, key)
		p.replaceCreateLocked(n, nil)
	} else if !wake.IsZero() {
		n.timer = time.AfterFunc(time.Until(wake), func() { p.update(key, func(*providersync.Name) {}) })
	}
}

func (p *pods) beginLocked(key types.NamespacedName, n *name, call providersync.Call) {
	c := newCallContext(p.ctx)
	n.verb, n.cancel = call.Verb, c.cancel
	prepare := p.prepareLocked(key, call)
	p.work.Go(func() {
		var timeout *time.Timer
		if call.Verb == providersync.Get || call.Verb == providersync.Poll {
			timeout = time.AfterFunc(lookupTimeout, c.cancel)
		}
		result := p.perform(c.ctx, call, prepare)
		timedOut := timeout != nil && !timeout.Stop()
		p.update(key, func(*providersync.Name) {
			if timedOut || c.ctx.Err() == nil {
				p.noteLocked(n, call, result)
			}
			p.keepLinkedLocked(n, call.Verb, c.unlink)
			n.verb = ""
			n.Done(time.Now(), result)
		})
	})
}

func (p *pods) keepLinkedLocked(n *name, verb providersync.Verb, unlink func() bool) {
	switch verb {
	case providersync.Create:
		p.replaceCreateLocked(n, unlink)
	case providersync.Update, providersync.Delete:
		p.changes.add(unlink)
	case providersync.Get, providersync.Poll, providersync.Evict:
		p.lookups.add(unlink)
	}
}

func (p *pods) replaceCreateLocked(n *name, unlink func() bool) {
	if n.unlinkCreate != nil {
		p.changes.add(n.unlinkCreate)
	}
	n.unlinkCreate = unlink
}

// SawAll implements [podwatch.Observer].
func (p *pods) SawAll(all []*v1.Pod) {
	p.api.Publisher.SawAll(all)
	p.Pods.replace(all)
	listed := map[types.NamespacedName]*v1.Pod{}
	for _, pod := range all {
		if !statussync.IsMirror(pod) {
			listed[keyOf(pod)] = pod
			p.update(keyOf(pod), func(n *providersync.Name) { n.Observe(pod) })
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, n := range p.names {
		if listed[key] == nil {
			n.Gone()
			p.stepLocked(key, n)
		}
	}
	select {
	case <-p.listed:
	default:
		close(p.listed)
	}
}

// Saw implements [podwatch.Observer].
func (p *pods) Saw(pod *v1.Pod) {
	p.api.Publisher.Saw(pod)
	p.Pods.put(pod)
	if !statussync.IsMirror(pod) {
		p.update(keyOf(pod), func(n *providersync.Name) { n.Observe(pod) })
	}
}

// SawGone implements [podwatch.Observer].
func (p *pods) SawGone(pod *v1.Pod) {
	p.api.Publisher.SawGone(pod)
	p.Pods.delete(pod)
	if !statussync.IsMirror(pod) {
		p.update(keyOf(pod), func(n *providersync.Name) {
			// A forced delete's grace period may show only in this last copy.
			n.Observe(pod)
			n.Gone()
		})
	}
}

// run lets the calls begin once the API server's pods are known. The order is
// virtual-kubelet's: the pods' lister, NotifyPods, NotifyNodeStatus, and then Ping.
func (p *pods) run(ctx context.Context, report func(*v1.Node)) {
	select {
	case <-p.listed:
	case <-ctx.Done():
		return
	}
	// Providers use the callback in their very first call.
	if p.NotifyPods != nil {
		p.NotifyPods(ctx, func(pod *v1.Pod) {
			pod = pod.DeepCopy()
			if pod != nil && ctx.Err() == nil {
				p.update(keyOf(pod), func(n *providersync.Name) { n.Reported(time.Now(), pod) })
			}
		})
	}
	p.subscribeToNode(ctx, report)
	close(p.subscribed)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ctx = ctx
	for key, n := range p.names {
		p.stepLocked(key, n)
	}
	p.work.Go(func() { p.findOrphans(ctx) })
}

// findOrphans lists the provider's pods once, for those that went while no agent ran.
func (p *pods) findOrphans(ctx context.Context) {
	var all []*v1.Pod
	logged := false
	_, err := p.Client.Retry(ctx, 30*time.Second, func() (done bool, err error) {
		err = p.lookUp(ctx, func(ctx context.Context) (err error) {
			all, err = p.Provider.GetPods(ctx)
			return err
		})
		if err != nil && !logged && ctx.Err() == nil {
			logged = true
			p.log.Warn("cannot list the provider's pods; retrying", "error", err)
		}
		return err == nil, err
	})
	if err != nil {
		return // The context has ended.
	}
	for _, pod := range all {
		// Several nodes may share what is behind a provider.
		pod = pod.DeepCopy()
		if pod != nil && (pod.Spec.NodeName == "" || pod.Spec.NodeName == p.Self.Name) {
			p.update(keyOf(pod), func(n *providersync.Name) { n.Listed(pod) })
		}
	}
}

// close waits for the calls, whose context has ended, and names those that hang.
func (p *pods) close() error {
	p.mu.Lock()
	for key, n := range p.names {
		p.stepLocked(key, n)
	}
	for env := range maps.Values(p.envs) {
		p.work.Go(env.Close)
	}
	p.mu.Unlock()

	if ended := wait.ForGroup(&p.work, lastWait); ended {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var hung []string
	for key, n := range p.names {
		if n.verb != "" {
			hung = append(hung, fmt.Sprint(n.verb, " of ", key))
		}
	}
	if hung == nil {
		hung = []string{"GetPods, Ping or NotifyNodeStatus"}
	}
	slices.Sort(hung)
	return fmt.Errorf("the provider ignores the end of its context in %s", strings.Join(hung, ", "))
}
