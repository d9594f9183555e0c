package cluster

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/app/assembly"
	"github.com/keelet/keelet/internal/config"
	"github.com/keelet/keelet/internal/core/volumes"
	"github.com/keelet/keelet/internal/kube/node"
)

// join makes the agent with the parts that face the API server. The caller closes them.
func (n *Node) join(parts assembly.Config, storage *nodeStorage) (*apinode.Node, error) {
	cfg := n.cfg
	self := node.Config{
		Description: n.self, Client: n.client, Register: cfg.RegisterNode, EnforcesAllocatable: cfg.CgroupsPerQOS,
		CheckEvery: cfg.NodeStatusUpdateFrequency.Duration, ReportEvery: cfg.NodeStatusReportFrequency.Duration,
		LeaseDuration: time.Duration(cfg.NodeLeaseDurationSeconds) * time.Second, MaxImages: int(cfg.NodeStatusMaxImages),
		PodCIDRs: cfg.PodCIDRs(), Log: n.log,
	}
	self.Volumes = func(status volumes.NodeStatus) { storage.Send(status) }
	self.Changed = func(node *v1.Node) {
		storage.setNode(node)
		if n.serving != nil {
			n.serving.SetNode(node)
		}
	}
	joined, err := apinode.New(apinode.Config{
		Node:       self,
		EventLimit: &apinode.EventLimit{QPS: int(cfg.EventRecordQPS), Burst: int(cfg.EventBurst)},
		Agent: &apinode.AgentConfig{
			Config:           parts,
			ListingThreshold: listingThreshold(cfg.RuntimeRequestTimeout.Duration),
			FeatureOff:       func(name string) bool { return cfg.FeatureGates.TurnedOff(config.Gate(name)) },
		},
	})
	if err != nil {
		return nil, err
	}
	if n.machine.HasCgroupV1() {
		joined.Events.Node(v1.EventTypeWarning, "CgroupV1", "This host uses cgroup v1, which Kubernetes has deprecated. Move it to cgroup v2.")
	}
	return joined, nil
}

// listingThreshold lets one listing time out, and gives the next half as long. With the
// default timeout that is the kubelet's three minutes. The minimum leaves a runtime time
// to restart.
func listingThreshold(requestTimeout time.Duration) time.Duration {
	return min(max(min(requestTimeout, assembly.ListingThreshold)*3/2, 30*time.Second), assembly.ListingThreshold)
}
