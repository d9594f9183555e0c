package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Load stores the images of an archive from `docker save`, or of an OCI layout. The archive
// may be compressed. With an error it returns those that were stored before it.
func (s *Store) Load(ctx context.Context, r io.Reader) ([]Image, error) {
	return s.LoadWithProgress(ctx, r, nil)
}

// LoadWithProgress is [Store.Load] with reports, as of [Store.Pull], for each image in turn.
func (s *Store) LoadWithProgress(ctx context.Context, r io.Reader, progress func(Progress)) ([]Image, error) {
	if err := s.create(); err != nil {
		return nil, s.explainFullDisk(err)
	}
	content, release, err := s.seekable(ctx, r)
	if err != nil {
		return nil, s.explainFullDisk(err)
	}
	defer release()
	from, err := readArchive(content)
	if err != nil {
		return nil, err
	}
	listed, err := from.images(ctx)
	if err != nil {
		return nil, err
	}
	var loaded []Image
	for _, entry := range listed {
		image, err := s.add(ctx, from, entry.plan, entry.names, progress)
		if err != nil {
			return loaded, fmt.Errorf("%s: %w", cmp.Or(cmp.Or(entry.names...), entry.id.String()), err)
		}
		loaded = append(loaded, image)
	}
	return loaded, nil
}

// archived is an image of an archive.
type archived struct {
	plan
	names []string
}

// images reads both of the lists that an archive may have. Newer Dockers write the two, and
// only the OCI one has digests, while only Docker's is sure to have every tag.
func (a *archive) images(ctx context.Context) ([]archived, error) {
	isOCI, isDocker := a.open(ocispec.ImageIndexFile) != nil, a.open("manifest.json") != nil
	if !isOCI && !isDocker {
		return nil, fmt.Errorf("%w: it has neither manifest.json nor index.json at its top. `docker export` writes no image", errNotAnArchive)
	}
	var all []archived
	if isOCI {
		var err error
		// Docker may index every platform of an image, and hold another than this machine's.
		if all, err = a.ociImages(ctx); err != nil && (!isDocker || !errors.Is(err, errMissing) && !errors.Is(err, errNoPlatform)) {
			return nil, err
		}
	}
	if isDocker {
		saved, err := a.dockerImages()
		if err != nil {
			return nil, err
		}
		all = append(all, saved...)
	}
	var merged []archived
	for _, image := range all {
		if i := slices.IndexFunc(merged, func(other archived) bool { return other.id == image.id }); i >= 0 {
			merged[i].names = append(merged[i].names, image.names...)
		} else {
			merged = append(merged, image)
		}
	}
	if len(merged) == 0 {
		return nil, errors.New("the archive lists no image")
	}
	return merged, nil
}

func (a *archive) dockerImages() ([]archived, error) {
	var list []struct {
		Config           string
		RepoTags, Layers []string
	}
	if err := a.decode("manifest.json", &list); err != nil {
		return nil, err
	}
	var all []archived
	for _, entry := range list {
		config, err := a.read(entry.Config)
		if err != nil {
			return nil, err
		}
		var layers []ocispec.Descriptor
		for _, name := range entry.Layers {
			file := a.open(name)
			if file == nil {
				return nil, fmt.Errorf("%w %.200q", errMissing, name)
			}
			layers = append(layers, ocispec.Descriptor{Size: file.Size(), Annotations: map[string]string{pathAnnotation: name}})
		}
		var image archived
		if image.plan, err = newPlan(config, layers); err != nil {
			return nil, err
		}
		for _, tag := range entry.RepoTags {
			named, err := parseName(tag)
			if err != nil {
				return nil, err
			}
			// A digest is the manifest's, and here there is none to check it against.
			if _, ok := named.(reference.Tagged); ok {
				image.names = append(image.names, named.String())
			}
		}
		all = append(all, image)
	}
	return all, nil
}

func (a *archive) ociImages(ctx context.Context) ([]archived, error) {
	var index ocispec.Index
	if err := a.decode(ocispec.ImageIndexFile, &index); err != nil {
		return nil, err
	}
	// Entries with one name are the platforms of one image.
	var order []string
	groups := map[string][]ocispec.Descriptor{}
	for _, entry := range index.Manifests {
		if entry.Digest.Validate() != nil {
			return nil, fmt.Errorf("the index has the invalid digest %.80q", entry.Digest)
		}
		if entry.Annotations["io.containerd.manifest.subject"] != "" || entry.Platform != nil && entry.Platform.OS == "unknown" {
			continue // It is a signature or an attestation.
		}
		key := cmp.Or(nameOf(entry), entry.Digest.String())
		if groups[key] == nil {
			order = append(order, key)
		}
		groups[key] = append(groups[key], entry)
	}
	var all []archived
	for _, key := range order {
		image, err := a.ociImage(ctx, groups[key])
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", key, err)
		}
		all = append(all, image)
	}
	return all, nil
}

func (a *archive) ociImage(ctx context.Context, entries []ocispec.Descriptor) (image archived, err error) {
	entry := entries[0]
	if len(entries) > 1 {
		if entry, err = choose(entries, platforms.DefaultSpec()); err != nil {
			return archived{}, err
		}
	}
	data, err := a.manifest(ctx, entry.Digest)
	if err != nil {
		return archived{}, err
	}
	if image.plan, err = readPlan(ctx, a, data, 0); err != nil || nameOf(entry) == "" {
		return image, err
	}
	named, err := parseName(nameOf(entry))
	if err != nil {
		return archived{}, err
	}
	if _, ok := named.(reference.Tagged); ok {
		image.names = []string{named.String()}
	}
	image.names = append(image.names, named.Name()+"@"+entry.Digest.String())
	return image, nil
}

// nameOf returns an entry's name, or "". The standard annotation often holds only a tag, which names nothing.
func nameOf(entry ocispec.Descriptor) string {
	if name := entry.Annotations["io.containerd.image.name"]; name != "" {
		return name
	}
	if name := entry.Annotations[ocispec.AnnotationRefName]; strings.ContainsAny(name, "/:") {
		return name
	}
	return ""
}
