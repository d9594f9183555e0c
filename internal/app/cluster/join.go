package cluster

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/kube"
	"github.com/keelet/keelet/internal/kube/certs"
	"github.com/keelet/keelet/internal/kube/node"
)

// join makes the agent with the parts that face the API server, and returns the loops
// of those parts.
func (n *Node) join(parts assembly.Config, objects *kube.Objects) (*apinode.Joined, apinode.Loops, error) {
	cfg := n.cfg
	self := n.self
	self.DeclaredFeatures = slices.DeleteFunc(apinode.DeclaredFeatures(parts.Agent.Backends[""]), func(name string) bool {
		return cfg.FeatureGates.TurnedOff(config.Gate(name))
	})
	keeper := node.Config{
		Description: self, Client: n.client, Register: cfg.RegisterNode, EnforcesAllocatable: cfg.CgroupsPerQOS,
		CheckEvery: cfg.NodeStatusUpdateFrequency.Duration, ReportEvery: cfg.NodeStatusReportFrequency.Duration,
		LeaseDuration: time.Duration(cfg.NodeLeaseDurationSeconds) * time.Second, MaxImages: int(cfg.NodeStatusMaxImages),
		PodCIDRs: cfg.PodCIDRs(), Log: n.log,
	}
	if n.serving != nil {
		keeper.Changed = n.serving.SetNode
	}
	joined, err := apinode.Assemble(apinode.Config{
		Node: keeper, Agent: parts, Objects: objects, EventQPS: int(cfg.EventRecordQPS), EventBurst: int(cfg.EventBurst),
		ListingThreshold: listingThreshold(cfg.RuntimeRequestTimeout.Duration),
	})
	if err != nil {
		return nil, nil, err
	}
	if n.machine.HasCgroupV1() {
		joined.Events.Node(v1.EventTypeWarning, "CgroupV1", "This host uses cgroup v1, which Kubernetes has deprecated. Move it to cgroup v2.")
	}
	loops := joined.Loops()
	for _, rotor := range []*certs.Rotor{n.identity, n.serving} {
		if rotor != nil {
			loops.Add(rotor.Run)
		}
	}
	return joined, loops, nil
}

// listingThreshold lets one listing time out, and gives the next half as long. With the
// default timeout that is the kubelet's three minutes. The least is what a runtime gets
// to restart in.
func listingThreshold(requestTimeout time.Duration) time.Duration {
	return min(max(min(requestTimeout, assembly.ListingThreshold)*3/2, 30*time.Second), assembly.ListingThreshold)
}
