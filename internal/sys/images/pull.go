package images

import (
	"context"
	"fmt"
	"io"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelet/keelet/internal/sys/images/registry"
)

// Auth is a login for a registry.
type Auth struct{ Username, Password, IdentityToken, RegistryToken string }

// Pull fetches an image, or the layers of it that are missing. It always asks the registry,
// so its success shows that the login may have the image. Both auth and progress may be nil.
// Calls of progress come one at a time, and must not block.
func (s *Store) Pull(ctx context.Context, name string, auth *Auth, progress func(Progress)) (Image, error) {
	named, err := parseName(name)
	if err != nil {
		return Image{}, err
	}
	image, err := s.pull(ctx, named, auth, progress)
	if err != nil {
		return Image{}, fmt.Errorf("pulling %s: %w", named, err)
	}
	return image, nil
}

func (s *Store) pull(ctx context.Context, named reference.Named, auth *Auth, progress func(Progress)) (Image, error) {
	opts := s.registry
	if auth != nil {
		opts.Login = registry.Login(*auth)
	}
	repository, err := registry.Open(reference.Domain(named), reference.Path(named), opts)
	if err != nil {
		return Image{}, err
	}
	defer repository.Close()
	var wanted string
	switch named := named.(type) {
	case reference.Digested:
		wanted = named.Digest().String()
	case reference.Tagged:
		wanted = named.Tag()
	}
	top, err := repository.Manifest(ctx, wanted)
	if err != nil {
		return Image{}, err
	}
	from := remote{repository}
	p, err := readPlan(ctx, from, top, 0)
	if err != nil {
		return Image{}, err
	}
	return s.add(ctx, from, p, []string{named.String(), named.Name() + "@" + digest.FromBytes(top).String()}, progress)
}

// remote is a repository as a source.
type remote struct{ repository *registry.Repository }

func (r remote) manifest(ctx context.Context, id digest.Digest) ([]byte, error) {
	return r.repository.Manifest(ctx, id.String())
}

func (r remote) blob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return r.repository.Blob(ctx, blob.Digest, blob.Size), nil
}
