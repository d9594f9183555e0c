package apinode

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/node"
)

var errShuttingDown = errors.New("node is shutting down")

// Config describes a member whose pods keelet's own agent runs.
type Config struct {
	// Node lacks Backend, AwaitPressure, Health and Events. Its Changed may be nil.
	Node node.Config
	// Agent lacks all that faces the API server.
	Agent   assembly.Config
	Objects *kube.Objects

	EventQPS, EventBurst int
	// ListingThreshold defaults to [assembly.ListingThreshold].
	ListingThreshold time.Duration
}

// Joined is a member with its agent.
type Joined struct {
	*Member
	Pods *assembly.Node

	shuttingDown atomic.Bool
}

// Assemble makes the agent and the parts that face the API server, and connects them.
// It starts nothing.
func Assemble(c Config) (_ *Joined, err error) {
	j := &Joined{}
	changed := c.Node.Changed
	c.Node.Changed = func(node *v1.Node) {
		j.Pods.SetNode(node)
		if changed != nil {
			changed(node)
		}
	}
	c.Node.Health = func() error {
		if j.shuttingDown.Load() {
			return errShuttingDown
		}
		return j.Pods.Agent.CheckListing(cmp.Or(c.ListingThreshold, assembly.ListingThreshold))
	}
	c.Node.Backend = c.Agent.Agent.Backends[""]
	c.Node.AwaitPressure = len(c.Agent.EffectiveProtection().Thresholds) > 0
	j.Member = New(c.Node, c.EventQPS, c.EventBurst)

	pods := &c.Agent.Agent
	pods.Publisher, pods.Events, pods.NodeEvent, pods.Pressed = j.Publisher, j.Events, j.Events.Node, j.Keeper.SetPressure
	pods.RereadNode = j.Keeper.Reread
	pods.Sources = append(pods.Sources, j.Source)
	c.Agent.Env.Objects, c.Agent.Env.Identity = c.Objects, c.Objects
	if j.Pods, err = assembly.New(c.Agent); err != nil {
		return nil, err
	}
	return j, nil
}

// SetShuttingDown makes the node not ready, or ends that.
func (j *Joined) SetShuttingDown(down bool) {
	j.shuttingDown.Store(down)
	j.Keeper.Refresh()
}
