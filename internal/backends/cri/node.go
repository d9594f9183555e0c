package cri

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// DescribeNode implements [backend.NodeDescriber].
func (b *Backend) DescribeNode(ctx context.Context) (backend.NodeFacts, error) {
	var facts backend.NodeFacts
	health, err := b.healthWhere(ctx, func(*runtimeapi.StatusResponse) bool { return true })
	if err != nil {
		return facts, err
	}
	for _, h := range health.RuntimeHandlers {
		facts.Handlers = append(facts.Handlers, v1.NodeRuntimeHandler{Name: h.Name, Features: &v1.NodeRuntimeHandlerFeatures{
			RecursiveReadOnlyMounts: new(h.Features.GetRecursiveReadOnlyMounts()),
			UserNamespaces:          new(h.Features.GetUserNamespaces()),
		}})
	}
	if health.Features != nil {
		facts.Features = &v1.NodeFeatures{SupplementalGroupsPolicy: new(health.Features.SupplementalGroupsPolicy)}
	}
	facts.BindMountOptions = health.Features.GetMountOptions()
	listed, err := b.images.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	for _, image := range listed.GetImages() {
		facts.Images = append(facts.Images, v1.ContainerImage{
			Names:     slices.Concat(image.RepoDigests, image.RepoTags),
			SizeBytes: int64(image.Size),
		})
	}
	return facts, err
}

// SetPodCIDRs implements [backend.PodCIDRSetter].
func (b *Backend) SetPodCIDRs(ctx context.Context, cidrs []string) error {
	network := &runtimeapi.NetworkConfig{PodCidr: strings.Join(cidrs, ",")}
	_, err := b.runtime.UpdateRuntimeConfig(ctx, &runtimeapi.UpdateRuntimeConfigRequest{
		RuntimeConfig: &runtimeapi.RuntimeConfig{NetworkConfig: network},
	})
	return err
}
