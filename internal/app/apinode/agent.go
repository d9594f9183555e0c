package apinode

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/kube/node"
	"github.com/keelet/keelet/internal/kube/podwatch"
)

var errShuttingDown = errors.New("node is shutting down")

// AgentConfig describes keelet's own agent, on a node where that runs the pods.
type AgentConfig struct {
	// Config leaves out all that faces the API server, which [New] fills in.
	assembly.Config
	// ListingThreshold defaults to [assembly.ListingThreshold].
	ListingThreshold time.Duration
	// FeatureOff reports whether a feature's gate is turned off. It may be nil.
	FeatureOff func(name string) bool
}

// describeAgent fills in what the Node object shows of the agent and its backend.
func (n *Node) describeAgent(config *node.Config, agent *AgentConfig) {
	runtime := agent.Agent.Backends[""]
	config.Backend = runtime
	config.AwaitPressure = len(agent.EffectiveProtection().Thresholds) > 0
	config.DeclaredFeatures = declaredFeatures(runtime)
	if agent.FeatureOff != nil {
		config.DeclaredFeatures = slices.DeleteFunc(config.DeclaredFeatures, agent.FeatureOff)
	}
	threshold := cmp.Or(agent.ListingThreshold, assembly.ListingThreshold)
	config.Health = func() error {
		if n.shuttingDown.Load() {
			return errShuttingDown
		}
		return n.Pods.Agent.CheckListing(threshold)
	}
}

// declaredFeatures names the optional features that work. The scheduler and the
// API server keep pods and updates that need any other away from the node.
func declaredFeatures(runtime backend.Backend) []string {
	features := []string{"RestartAllContainersOnContainerExits"}
	if _, ok := backend.As[backend.Resizer](runtime); ok {
		features = append(features, "InPlacePodLevelResourcesVerticalScaling", "InPlacePodVerticalScalingInitContainers")
	}
	return features
}

// connectAgent makes the agent, with the pod watch as one more of its sources.
func (n *Node) connectAgent(c assembly.Config, watch *podwatch.Source) error {
	watch.Observer, watch.NodeRead = n.Publisher, n.Updater.Read()
	c.Agent.Sources = append(c.Agent.Sources, watch)
	c.Agent.Publisher = n.Publisher
	c.Agent.Events, c.Agent.NodeEvent = n.Events, n.Events.Node
	c.Agent.PressureChanged, c.Agent.RereadNode = n.Updater.SetPressure, n.Updater.Reread
	c.Env.Objects = n.Objects
	if n.ownsObjects {
		c.Env.Identity = n.Objects
	}

	pods, err := assembly.New(c)
	if err != nil {
		return err
	}
	n.Pods, n.runPods = pods, pods.Run
	return nil
}

// SetShuttingDown makes an agent's node not ready, or ends that.
func (n *Node) SetShuttingDown(down bool) {
	n.shuttingDown.Store(down)
	n.Updater.Refresh()
}
