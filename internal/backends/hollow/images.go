package hollow

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/keelet/keelet/backend"
)

// FindImage implements [backend.Imager]. An image is absent until it is pulled.
func (b *Backend) FindImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	if err := b.lock(ctx); err != nil {
		return backend.Image{}, err
	}
	defer b.mu.Unlock()
	if !b.images[spec.Name] {
		return backend.Image{}, backend.Errorf(backend.ErrAbsent, "image %q is not present", spec.Name)
	}
	return imageNamed(spec.Name), nil
}

// PullImage implements [backend.Imager]. Every name exists; see [Pull].
func (b *Backend) PullImage(ctx context.Context, spec backend.ImageSpec) (backend.Image, error) {
	if pod := spec.Sandbox.Pod; pod != nil {
		pull, err := readPull(pod)
		if err != nil {
			return backend.Image{}, err
		}
		if pull.fails {
			return backend.Image{}, backend.Errorf(backend.ErrRetry, "the pull of %q is scripted to fail", spec.Name)
		}
		if err := sleep(ctx, pull.takes, nil); err != nil {
			return backend.Image{}, err
		}
	}
	if err := b.lock(ctx); err != nil {
		return backend.Image{}, err
	}
	defer b.mu.Unlock()
	b.images[spec.Name] = true
	return imageNamed(spec.Name), nil
}

// imageNamed gives a user that is not root, so that runAsNonRoot stops no pod.
func imageNamed(name string) backend.Image {
	return backend.Image{ID: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name))), Size: 1 << 20, UID: new(int64(65534))}
}
