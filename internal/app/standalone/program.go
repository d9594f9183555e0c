package standalone

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/reporter"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/nodereport"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/sys/volume"
)

// Observer is a Go program that follows a run. No method may block, or modify what it is given.
type Observer interface {
	Node(node *v1.Node)
	Status(pod *v1.Pod, status *v1.PodStatus)
	// Forget says that a pod has been removed.
	Forget(uid types.UID)
}

// StartError is why nothing was started.
type StartError struct {
	error
	// Problems have been shown.
	Problems manifest.Problems
}

func (e *StartError) Unwrap() error { return e.error }

// RemoveRoot deletes a root directory whose run has ended, but nothing through a mount or a link.
func RemoveRoot(rootDir string) error { return volume.RemoveAll(rootDir) }

// backends returns the backends by runtime class.
func (c *Config) backends() map[string]backend.Backend {
	if c.Host == nil {
		return map[string]backend.Backend{"": c.Containers}
	}
	return map[string]backend.Backend{"": c.Containers, workloads.HostClass: c.Host}
}

// sayEnding leaves out the advice if the run takes no interrupts.
func (s *session) sayEnding(what, advice string) {
	if s.config.Interrupts != nil {
		what += "; " + advice
	}
	s.say(what)
}

// observed is a publisher that tells an observer first.
type observed struct {
	agent.Publisher
	observer Observer
}

func (c *Config) observed(publisher agent.Publisher) agent.Publisher {
	if c.Observer == nil {
		return publisher
	}
	return observed{publisher, c.Observer}
}

func (o observed) Publish(pod *v1.Pod, origin podspec.Source, status *v1.PodStatus, deletable bool) {
	o.observer.Status(pod, status)
	o.Publisher.Publish(pod, origin, status, deletable)
}

func (o observed) Forget(uid types.UID) {
	o.observer.Forget(uid)
	o.Publisher.Forget(uid)
}

// followNode gives the agent the machine as its node, with the backend's reports laid over it
// if it makes any. As in a cluster, pods wait for the first.
func (s *session) followNode(ctx context.Context, background *errgroup.Group, to *assembly.Node) {
	set := func(node *v1.Node) {
		if s.config.Observer != nil {
			s.config.Observer.Node(node)
		}
		to.Env.SetNode(node) // A container without limits is told what the machine really has.
		to.Agent.SetNode(withoutLimits(node))
	}
	source, reports := backend.As[backend.NodeReporter](s.config.Containers)
	if !reports {
		set(s.node)
		return
	}
	node := s.node
	take := func(fields nodereport.Fields) {
		node = node.DeepCopy()
		fields.Apply(node, s.node, time.Now())
		set(node)
	}
	background.Go(func() error {
		reporter.Follow(ctx, reporter.Config{Reporter: source, Take: take, Problem: s.say})
		return nil
	})
}
