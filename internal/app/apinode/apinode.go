// Package apinode wires the parts that make a node a member of a cluster, whatever
// runs its pods: the Node's keeper, the pod watch, the publisher and the events.
package apinode

import (
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/kube/events"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/kube/podwatch"
	"github.com/keelet/keelet/internal/kube/status"
)

// Member holds the parts that face the API server.
type Member struct {
	Events    *events.Recorder
	Publisher *status.Publisher
	Keeper    *node.Keeper
	// Source is the caller's to run.
	Source *podwatch.Source
}

// New wires the parts around a Node, and fills in the configuration's Events. It
// starts nothing.
func New(cfg node.Config, eventQPS, eventBurst int) *Member {
	m := &Member{Events: events.New(events.Config{Client: cfg.Client, Node: cfg.Name, QPS: eventQPS, Burst: eventBurst, Log: cfg.Log})}
	m.Publisher = status.New(cfg.Client, cfg.Name, m.Events, cfg.Log)
	changed := cfg.Changed
	cfg.Events, cfg.Changed = m.Events, func(node *v1.Node) {
		changed(node)
		m.Publisher.SetNodeUID(node.UID)
		m.Events.SetNodeUID(node.UID)
	}
	// A mirror pod needs a Node as its owner.
	cfg.Deleted = func() { m.Publisher.SetNodeUID("") }
	m.Keeper = node.New(cfg)
	m.Source = &podwatch.Source{Client: cfg.Client, Node: cfg.Name, NodeRead: m.Keeper.Read(), Observer: m.Publisher, Log: cfg.Log}
	return m
}

// Loops returns all that must run but the source.
func (m *Member) Loops() (loops Loops) {
	loops.Add(m.Events.Run)
	loops.Add(m.Publisher.Run)
	loops.Add(m.Keeper.Run)
	return loops
}

// DeclaredFeatures names the optional features that work. The scheduler and the
// API server keep pods and updates that need any other away from the node.
func DeclaredFeatures(runtime backend.Backend) []string {
	features := []string{"RestartAllContainersOnContainerExits"}
	if _, ok := runtime.(backend.Resizer); ok {
		features = append(features, "InPlacePodLevelResourcesVerticalScaling", "InPlacePodVerticalScalingInitContainers")
	}
	return features
}
