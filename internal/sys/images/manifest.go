package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	// maxDocument is the most bytes that an image's configuration, or an archive's list, may have.
	maxDocument = 16 << 20
	// maxNesting is how many indexes may lead to a manifest.
	maxNesting = 4
)

// source is a registry's repository, or an archive.
type source interface {
	// manifest returns a verified manifest or index.
	manifest(ctx context.Context, id digest.Digest) ([]byte, error)
	// blob returns unverified content.
	blob(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error)
}

// plan is an image that is yet to be stored.
type plan struct {
	id     digest.Digest
	config ocispec.Image
	// layers match the configuration's diff IDs. `docker save` gives them no digest.
	layers []ocispec.Descriptor
}

// errNoPlatform means that an index has nothing that this machine can run.
var errNoPlatform = errors.New("there is no image for this machine")

// readPlan follows a manifest or an index to the image for this machine.
func readPlan(ctx context.Context, from source, data []byte, depth int) (plan, error) {
	var document struct {
		SchemaVersion int                  `json:"schemaVersion"`
		Manifests     []ocispec.Descriptor `json:"manifests"`
		Config        *ocispec.Descriptor  `json:"config"`
		Layers        []ocispec.Descriptor `json:"layers"`
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return plan{}, fmt.Errorf("the manifest is malformed: %w", err)
	}
	if document.SchemaVersion == 1 {
		return plan{}, errors.New("the image has Docker's first format, which is obsolete: push it again with a current tool")
	}
	if document.Config == nil {
		if depth == maxNesting {
			return plan{}, fmt.Errorf("the image's indexes are nested more than %d deep", maxNesting)
		}
		chosen, err := choose(document.Manifests, platforms.DefaultSpec())
		if err != nil {
			return plan{}, err
		}
		if data, err = from.manifest(ctx, chosen.Digest); err != nil {
			return plan{}, err
		}
		return readPlan(ctx, from, data, depth+1)
	}

	if kind := document.Config.MediaType; kind != ocispec.MediaTypeImageConfig && kind != "application/vnd.docker.container.image.v1+json" && kind != "application/octet-stream" {
		return plan{}, fmt.Errorf("it is not a container image, but of the type %q", kind)
	}
	for _, blob := range append(slices.Clip(document.Layers), *document.Config) {
		if blob.Digest.Validate() != nil || blob.Size < 0 {
			return plan{}, fmt.Errorf("the manifest has a blob with the digest %.80q and the size %d", blob.Digest, blob.Size)
		}
		if strings.HasSuffix(blob.MediaType, "+encrypted") {
			return plan{}, errors.New("the image is encrypted, which is not supported")
		}
	}
	config, err := readDocument(ctx, from, *document.Config)
	if err != nil {
		return plan{}, fmt.Errorf("the image's configuration: %w", err)
	}
	return newPlan(config, document.Layers)
}

// choose returns the entry of an index that suits a machine best.
func choose(entries []ocispec.Descriptor, machine ocispec.Platform) (ocispec.Descriptor, error) {
	matcher := platforms.Only(machine)
	var best *ocispec.Descriptor
	var others []string
	for _, entry := range entries {
		switch {
		case entry.Platform == nil:
			if best == nil {
				best = &entry
			}
		case !matcher.Match(*entry.Platform):
			if name := fmt.Sprintf("%.40q", platforms.Format(*entry.Platform)); entry.Platform.OS != "unknown" && len(others) < 16 && !slices.Contains(others, name) {
				others = append(others, name)
			}
		case best == nil || best.Platform == nil || matcher.Less(*entry.Platform, *best.Platform):
			best = &entry
		}
	}
	switch {
	case best == nil && len(others) == 0:
		return ocispec.Descriptor{}, fmt.Errorf("%w: the index lists none at all", errNoPlatform)
	case best == nil:
		return ocispec.Descriptor{}, fmt.Errorf("%w (%s), only for %s", errNoPlatform, platforms.Format(machine), strings.Join(others, ", "))
	case best.Digest.Validate() != nil:
		return ocispec.Descriptor{}, fmt.Errorf("the index has the invalid digest %.80q", best.Digest)
	}
	return *best, nil
}

func readDocument(ctx context.Context, from source, blob ocispec.Descriptor) ([]byte, error) {
	if blob.Size > maxDocument {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", blob.Size, maxDocument)
	}
	content, err := from.blob(ctx, blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(verify(content, blob))
}

func newPlan(config []byte, layers []ocispec.Descriptor) (plan, error) {
	p := plan{id: digest.FromBytes(config), layers: layers}
	if err := json.Unmarshal(config, &p.config); err != nil {
		return plan{}, fmt.Errorf("the image's configuration is malformed: %w", err)
	}
	diffs := p.config.RootFS.DiffIDs
	switch {
	case p.config.OS != "linux" && p.config.OS != "":
		return plan{}, fmt.Errorf("%w: it is for %.40q", errNoPlatform, p.config.OS)
	case len(diffs) != len(layers):
		return plan{}, fmt.Errorf("the manifest has %d layers, but the configuration has %d", len(layers), len(diffs))
	case len(layers) > MaxLayers:
		return plan{}, fmt.Errorf("%w: it has %d layers, and the limit is %d", ErrTooLarge, len(layers), MaxLayers)
	case slices.ContainsFunc(diffs, func(id digest.Digest) bool { return id.Validate() != nil }):
		return plan{}, errors.New("the image's configuration has an invalid digest for a layer")
	}
	return p, nil
}

// foreignPlatform returns a note if only an emulator can run the image.
func (p plan) foreignPlatform() []string {
	built, machine := p.config.Platform, platforms.DefaultSpec()
	built.OS = machine.OS
	if built.Architecture == "" || platforms.Only(machine).Match(built) || platforms.Normalize(built).Architecture == machine.Architecture {
		return nil
	}
	return []string{fmt.Sprintf("it is built for %.40q, and this machine is %s: it runs only with an emulator", built.Architecture, machine.Architecture)}
}

// verify returns a reader that fails at its end, unless the content has the blob's digest.
func verify(content io.Reader, blob ocispec.Descriptor) io.Reader {
	if blob.Digest == "" {
		return content
	}
	return &verifier{content: io.LimitReader(content, blob.Size), want: blob.Digest, digester: blob.Digest.Algorithm().Digester()}
}

type verifier struct {
	content  io.Reader
	want     digest.Digest
	digester digest.Digester
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.digester.Hash().Write(p[:n])
	if errors.Is(err, io.EOF) && v.digester.Digest() != v.want {
		return n, fmt.Errorf("it is corrupt: its digest is %s, not %s", v.digester.Digest(), v.want)
	}
	return n, err
}
