package cri

import (
	"context"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// ListImages implements [backend.ImageCollector]. A standalone backend shares the
// runtime's images with users that it cannot see, so it reports all as in use.
func (b *Backend) ListImages(ctx context.Context) ([]backend.StoredImage, error) {
	listed, err := b.images.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	if err != nil {
		return nil, withClass(backend.ErrRetry, err)
	}
	used, err := b.usedImages(ctx)
	if err != nil {
		return nil, withClass(backend.ErrRetry, err)
	}
	stored := make([]backend.StoredImage, len(listed.Images))
	for i, image := range listed.Images {
		stored[i] = backend.StoredImage{ID: image.Id, Size: image.Size, InUse: b.opts.Standalone || used.include(image)}
	}
	return stored, nil
}

// RemoveImage implements [backend.ImageCollector]. containerd would remove an
// image under a container, so one that has come into use since it was listed is
// refused here.
func (b *Backend) RemoveImage(ctx context.Context, id string) error {
	if b.opts.Standalone {
		return backend.Errorf(backend.ErrPermanent, "a standalone backend removes no images")
	}
	spec := &runtimeapi.ImageSpec{Image: id}
	status, err := b.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: spec})
	if err != nil || status.Image == nil {
		return stopOrRemoveResult(err)
	}
	used, err := b.usedImages(ctx)
	if err != nil {
		return withClass(backend.ErrRetry, err)
	}
	if used.include(status.Image) {
		return backend.Errorf(backend.ErrRetry, "image %s is in use", id)
	}
	_, err = b.images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: spec})
	return stopOrRemoveResult(err)
}

// imageNames is a set of IDs, digests and tags.
type imageNames map[string]bool

func (names imageNames) include(image *runtimeapi.Image) bool {
	has := func(name string) bool { return names[name] }
	return image.Pinned || has(image.Id) || slices.ContainsFunc(image.RepoDigests, has) || slices.ContainsFunc(image.RepoTags, has)
}

// usedImages returns those of all containers and their volumes, whoever made
// them, and that of sandboxes.
func (b *Backend) usedImages(ctx context.Context) (imageNames, error) {
	listed, err := b.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, err
	}
	used := imageNames{}
	for _, c := range listed.Containers {
		used[c.ImageId], used[c.ImageRef], used[c.Image.GetImage()] = true, true, true
		status, err := b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.Id})
		if err != nil && !hasClass(err, backend.ErrAbsent) {
			return nil, err
		}
		for _, mount := range status.GetStatus().GetMounts() {
			used[mount.Image.GetImage()] = true
		}
	}
	// containerd 1 pins its sandbox image only if it pulled that itself, or not at all.
	dump, err := b.dumpConfig(ctx)
	if err != nil || dump.SandboxImage == "" {
		return used, err
	}
	image, err := b.imageStatus(ctx, &runtimeapi.ImageSpec{Image: dump.SandboxImage})
	if hasClass(err, backend.ErrAbsent) {
		return used, nil
	}
	used[image.ID] = true
	return used, err
}
