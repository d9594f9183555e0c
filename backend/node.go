package backend

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// NodeDescriber is optional. It adds to the status of a cluster's Node.
type NodeDescriber interface {
	DescribeNode(ctx context.Context) (NodeFacts, error)
}

// NodeFacts is what a runtime offers. Its lists are in any order.
type NodeFacts struct {
	Handlers []v1.NodeRuntimeHandler
	Features *v1.NodeFeatures
	// BindMountOptions says that a mount's bindMountOptions are applied. The scheduler
	// keeps pods that have any away from other nodes.
	BindMountOptions bool
	// Images lists each image's digests, then its tags.
	Images []v1.ContainerImage
}

// PodCIDRSetter is optional. It is for runtimes that hand out pods' addresses
// from the ranges that the cluster gave the node.
type PodCIDRSetter interface {
	SetPodCIDRs(ctx context.Context, cidrs []string) error
}
