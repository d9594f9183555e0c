// Package assembly puts an agent together. A cluster node, a library node and `keelet
// run` all get theirs here, so that none can lack a protection by omission: what a
// caller leaves out has a default kubelet's value.
package assembly

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/credentials"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
)

// ListingThreshold is how long a runtime may go without listing its pods before the
// node is not ready.
const ListingThreshold = 3 * time.Minute

// Config holds what differs between the kinds of node.
type Config struct {
	// Agent lacks Env, Protection and ImagesRemoved.
	Agent agent.Config
	// Env lacks Grants, the bounds on pulls, Events and Log.
	Env podenv.Config
	// StateDir holds the records of pulls. Without it they are kept in memory.
	StateDir string
	// Protection and Pulls are nil for the defaults.
	Protection *ledger.Protection
	Pulls      *Pulls
}

// Pulls says how images are pulled, and who may use them afterwards.
type Pulls struct {
	// Parallel, QPS and Burst are as in [podenv.Config].
	Parallel, QPS, Burst int
	// Verification and Preloaded are as in [credentials.OpenGrants].
	Verification string
	Preloaded    []string
}

// DefaultPulls returns a cluster node's defaults.
func DefaultPulls() *Pulls {
	return &Pulls{Parallel: 8, QPS: 5, Burst: 10, Verification: "NeverVerifyPreloadedImages"}
}

// PullsWithoutRecords is for a node whose images outlast its records. An image that seems
// preloaded may be one that an earlier run pulled with some pod's login.
func PullsWithoutRecords() *Pulls {
	pulls := DefaultPulls()
	pulls.Verification = "AlwaysVerify"
	return pulls
}

// DefaultProtection returns a cluster node's defaults.
func DefaultProtection() *ledger.Protection {
	policy := eviction.Policy{
		Thresholds: []eviction.Threshold{
			{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: 100 << 20}},
			{Signal: eviction.NodeFSAvailable, Least: eviction.Amount{Percent: 10}},
			{Signal: eviction.NodeFSInodesFree, Least: eviction.Amount{Percent: 5}},
			{Signal: eviction.ImageFSAvailable, Least: eviction.Amount{Percent: 15}},
			{Signal: eviction.ImageFSInodesFree, Least: eviction.Amount{Percent: 5}},
		},
		Transition:    5 * time.Minute,
		StorageLimits: true,
		Images:        eviction.ImagePolicy{HighPercent: 85, LowPercent: 80, MinAge: 2 * time.Minute},
	}
	return &ledger.Protection{Policy: policy, ReportOOMs: true}
}

// OnlyPodLimits returns the protection for a machine that is not the node's to manage.
// Pods are held to their own limits, but nothing is removed because others have filled
// the machine.
func OnlyPodLimits() *ledger.Protection {
	return &ledger.Protection{Policy: eviction.Policy{StorageLimits: true}}
}

// EffectiveProtection returns what the agent will enforce, which is nothing that needs
// a measurement if its backend takes none.
func (c *Config) EffectiveProtection() ledger.Protection {
	p := *cmp.Or(c.Protection, DefaultProtection())
	if _, measures := backend.As[backend.Meter](c.Agent.Backends[""]); !measures {
		p.Thresholds, p.StorageLimits, p.Images.HighPercent, p.Images.LowPercent = nil, false, 0, 0
	}
	return p
}

// Node is an agent with what serves it.
type Node struct {
	Agent *agent.Agent
	Env   *podenv.Env
	// pruner is nil if the backend cannot list its images.
	pruner *pruner
}

// New reads the node's records. It starts nothing.
func New(c Config) (*Node, error) {
	c.Agent.Log = cmp.Or(c.Agent.Log, slog.New(slog.DiscardHandler))
	pulls := cmp.Or(c.Pulls, DefaultPulls())
	grants, err := credentials.OpenGrants(c.StateDir, pulls.Verification, pulls.Preloaded)
	if err != nil {
		return nil, fmt.Errorf("the records of pulls: %w", err)
	}
	c.Env.Grants, c.Env.Events, c.Env.Log = grants, c.Agent.Events, c.Agent.Log
	c.Env.MaxParallelPulls, c.Env.PullQPS, c.Env.PullBurst = pulls.Parallel, pulls.QPS, pulls.Burst

	n := &Node{Env: podenv.New(c.Env)}
	c.Agent.Env, c.Agent.Protection = n.Env, c.EffectiveProtection()
	if images, ok := backend.As[backend.ImageCollector](c.Agent.Backends[""]); ok {
		n.pruner = newPruner(grants, images, c.Agent.Log)
		c.Agent.ImagesRemoved = n.pruner.wake
	}
	if n.Agent, err = agent.New(c.Agent); err != nil {
		return nil, err
	}
	return n, nil
}

// SetNode gives the Node, which must not be modified afterwards.
func (n *Node) SetNode(node *v1.Node) {
	n.Env.SetNode(node)
	n.Agent.SetNode(node)
}

// Run is [agent.Agent.Run].
func (n *Node) Run(ctx context.Context) error {
	loops := wait.Loops{n.Agent.Run}
	if n.pruner != nil {
		loops.Add(n.pruner.run)
	}
	return loops.Run(ctx)
}
