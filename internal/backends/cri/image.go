package cri

import (
	"context"
	_ "crypto/sha256" // A digest in an image's name is valid only if its hash is linked.
	"errors"
	"strings"

	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/backend"
)

// FindImage implements [backend.Imager].
func (b *Backend) FindImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	request, err := imageRequest(spec)
	if err != nil {
		return backend.Image{}, err
	}
	if _, err := b.discover(ctx); err != nil {
		return backend.Image{}, err
	}
	image, err := b.imageStatus(ctx, request)
	if isRefusal(err) {
		err = withReason(withClass(backend.ErrRetry, err), reasonImageInspect)
	}
	return image, err
}

// PullImage implements [backend.Imager].
func (b *Backend) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	image, err := imageRequest(spec)
	if err != nil {
		return backend.Image{}, err
	}
	p, err := b.discover(ctx)
	if err != nil {
		return backend.Image{}, err
	}
	request := &runtimeapi.PullImageRequest{Image: image}
	if spec.Sandbox.Pod != nil {
		request.SandboxConfig = b.sandboxConfig(p, spec.Sandbox, nil)
		// CRI-O would pull inside the pod's cgroup, which may not be there yet.
		if !b.machine.cgroups.Exists(request.SandboxConfig.Linux.CgroupParent) {
			request.SandboxConfig.Linux.CgroupParent = ""
		}
	}
	if c := spec.Credential; c != nil {
		request.Auth = &runtimeapi.AuthConfig{
			Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken, RegistryToken: c.RegistryToken,
		}
	}
	reply, err := b.images.PullImage(ctx, request)
	if hasClass(err, backend.ErrUnknown) { // The image may have arrived.
		return backend.Image{}, err
	} else if err != nil {
		return backend.Image{}, explainPull(withClass(backend.ErrRetry, err))
	}
	// By reference, since the tag may have moved on already.
	image.Image = reply.ImageRef
	pulled, err := b.imageStatus(ctx, image)
	return pulled, withClass(backend.ErrUnknown, err)
}

// explainPull gives a refused pull the reason that CRI-O puts at the start of its message.
func explainPull(err error) error {
	for _, reason := range []string{"RegistryUnavailable", "SignatureValidationFailed"} {
		if strings.HasPrefix(err.Error(), reason) {
			return withReason(err, reason)
		}
	}
	return err
}

// imageRequest checks an image's name, and gives it the default tag. A short name
// stays short: which registry it means is for the runtime to say.
func imageRequest(spec backend.ImageSpec) (*runtimeapi.ImageSpec, error) {
	name := spec.Name
	parsed, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil, backend.Errorf(backend.ErrPermanent, "image name %q is not valid: %w", name, err).WithReason(reasonInvalidImageName)
	}
	if reference.IsNameOnly(parsed) {
		name += ":latest"
	}
	request := &runtimeapi.ImageSpec{Image: name, UserSpecifiedImage: spec.Name}
	if pod := spec.Sandbox.Pod; pod != nil {
		request.Annotations = pod.Annotations
	}
	return request, nil
}

func (b *Backend) imageStatus(ctx context.Context, spec *runtimeapi.ImageSpec) (backend.Image, error) {
	reply, err := b.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: spec})
	emptyReply := err == nil && reply.Image == nil
	if emptyReply || hasClass(err, backend.ErrAbsent) {
		return backend.Image{}, backend.Errorf(backend.ErrAbsent, "image %q is not present", spec.Image)
	} else if err != nil {
		return backend.Image{}, err
	}
	found := reply.Image
	if found.Id == "" {
		return backend.Image{}, withClass(backend.ErrRetry, errors.New("the runtime gave no ID for the image"))
	}
	image := backend.Image{ID: found.Id, Size: found.Size, Username: found.Username}
	if found.Uid != nil || found.Username == "" { // An image that names no user runs as root.
		image.UID, image.Username = new(found.Uid.GetValue()), ""
	}
	return image, nil
}
