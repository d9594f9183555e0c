package apinode

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/events"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/kube/podwatch"
	"github.com/keelet/keelet/internal/kube/status"
)

// Config holds what differs between the kinds of node.
type Config struct {
	// Node describes the Node object. New sets its Events and Deleted, and for an agent
	// also Backend, AwaitPressure, Health and DeclaredFeatures. Its Changed may be nil.
	Node node.Config
	// EventLimit is nil for the kubelet's default.
	EventLimit *EventLimit
	NoEvents   bool
	// SharedObjects, if set, serves many nodes, and stays the caller's to close. Their pods get
	// no tokens or certificates, which only a node can ask for.
	SharedObjects *kube.Objects

	// Exactly one of Agent and Provider is set, and runs the node's pods.
	Agent *AgentConfig
	// Provider is shown every version of each pod, and passes it on to the publisher.
	Provider podwatch.Observer
}

// EventLimit bounds the rate at which a node sends events.
type EventLimit struct{ QPS, Burst int }

// Node holds the parts of a node that face the API server.
type Node struct {
	Events    *events.Recorder
	Publisher *status.Publisher
	Updater   *node.Updater
	Objects   *kube.Objects
	// Pods is nil if a provider runs the pods.
	Pods *assembly.Node

	// runPods runs the pod watch, and the agent if there is one.
	runPods      func(context.Context) error
	ownsObjects  bool
	shuttingDown atomic.Bool
}

// New makes the parts and connects them. It starts only the watch of Services, which
// [Node.Close] ends.
func New(c Config) (*Node, error) {
	if (c.Agent == nil) == (c.Provider == nil) {
		return nil, errors.New("a node needs either an agent or a provider")
	}
	client, name, log := c.Node.Client, c.Node.Name, c.Node.Log
	limit := cmp.Or(c.EventLimit, &EventLimit{QPS: 50, Burst: 100})

	n := &Node{Objects: c.SharedObjects, ownsObjects: c.SharedObjects == nil}
	if n.ownsObjects {
		n.Objects = kube.NewObjects(client, name)
	}
	n.Events = events.New(events.Config{Client: client, Node: name, QPS: limit.QPS, Burst: limit.Burst, Off: c.NoEvents, Log: log})
	n.Publisher = status.New(client, name, n.Events, log)
	n.Updater = node.New(n.completeNodeConfig(c))
	watch := &podwatch.Source{Client: client, Node: name, Log: log}
	if c.Provider != nil {
		n.connectProvider(c.Provider, watch)
		return n, nil
	}
	if err := n.connectAgent(c.Agent.Config, watch); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// completeNodeConfig has each change of the Node object passed on to the parts that use it.
func (n *Node) completeNodeConfig(c Config) node.Config {
	config := c.Node
	config.Events = n.Events
	config.Changed = func(node *v1.Node) {
		if n.Pods != nil {
			n.Pods.SetNode(node)
		}
		if c.Node.Changed != nil {
			c.Node.Changed(node)
		}
		n.Publisher.SetNodeUID(node.UID)
		n.Events.SetNodeUID(node.UID)
	}
	// A mirror pod needs a Node as its owner.
	config.Deleted = func() { n.Publisher.SetNodeUID("") }
	if c.Agent != nil {
		n.describeAgent(&config, c.Agent)
	}
	return config
}

// Run runs the parts until the context ends, or until a source of pods fails.
func (n *Node) Run(ctx context.Context) error {
	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n.Events.Start(ctx, &parts)
	n.Publisher.Start(ctx, &parts)
	n.Updater.Start(ctx, &parts)
	return n.runPods(ctx)
}

// Close ends the watches of the objects that pods read.
func (n *Node) Close() {
	if n.ownsObjects {
		n.Objects.Close()
	}
}
