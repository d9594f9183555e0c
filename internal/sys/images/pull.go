package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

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
	if _, err := s.Find(named.String()); err == nil {
		// This spares the registry's quota. If it is refused, the full request gets the reason.
		latest, err := repository.Resolve(ctx, wanted)
		if errors.Is(err, ErrUnavailable) {
			return Image{}, err
		}
		if image, ok := s.findWhole(named.Name() + "@" + latest.String()); ok && slices.Contains(slices.Concat(image.Tags, image.Digests), named.String()) {
			return image, nil
		}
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

// findWhole returns an image unless a layer of it has been lost, which a pull would mend.
func (s *Store) findWhole(name string) (Image, bool) {
	image, err := s.Find(name)
	if err != nil {
		return Image{}, false
	}
	r, err := s.readRecord(digest.Digest(image.ID))
	return image, err == nil && !slices.ContainsFunc(r.Layers, func(chain digest.Digest) bool {
		_, err := os.Lstat(s.layerDir(chain))
		return err != nil
	})
}

// remote is a repository as a source.
type remote struct{ repository *registry.Repository }

func (r remote) manifest(ctx context.Context, id digest.Digest) ([]byte, error) {
	return r.repository.Manifest(ctx, id.String())
}

func (r remote) blob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return r.repository.Blob(ctx, blob.Digest, blob.Size), nil
}
