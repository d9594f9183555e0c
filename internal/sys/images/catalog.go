package images

import (
	"context"
	_ "crypto/sha256" // The digest package hashes only with what is linked.
	_ "crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelet/keelet/internal/base/durable"
)

// record is the file of one image.
type record struct {
	// Layers are chain IDs, the lowest first.
	Layers  []digest.Digest     `json:"layers"`
	Size    uint64              `json:"size"`
	Config  ocispec.ImageConfig `json:"config"`
	Created time.Time           `json:"created,omitzero"`
	Notes   []string            `json:"notes,omitempty"`
}

// names maps full names to IDs. A name whose image has gone counts for nothing.
type names map[string]digest.Digest

// errDamaged means that a file of the store cannot be understood.
var errDamaged = errors.New("is damaged")

func readJSON(file string, into any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s %w: %w", file, errDamaged, err)
	}
	return nil
}

func writeJSON(file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return durable.WriteFile(file, data)
}

// readNames takes a damaged file for an empty one, so that pulls can fill it again.
func (s *Store) readNames() (names, error) {
	var all names
	err := readJSON(s.path("names.json"), &all)
	if errors.Is(err, errDamaged) {
		s.log.Warn("The images have lost their names", "err", err)
		all = nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if all == nil {
		all = names{}
	}
	maps.DeleteFunc(all, func(_ string, id digest.Digest) bool { return !isID(string(id)) })
	return all, nil
}

// readRecord takes a damaged image for an absent one, so that a pull replaces it.
func (s *Store) readRecord(id digest.Digest) (record, error) {
	var r record
	err := readJSON(s.path("images", id.Encoded()), &r)
	if err == nil && slices.ContainsFunc(r.Layers, func(chain digest.Digest) bool { return chain.Validate() != nil }) {
		err = fmt.Errorf("the list of layers %w", errDamaged)
	}
	if errors.Is(err, errDamaged) {
		s.log.Warn("Ignoring a damaged image", "image", id, "err", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	return record{}, notFound(id.String())
}

func notFound(name string) error { return fmt.Errorf("image %q: %w", name, ErrNotFound) }

func isHex(text string) bool { return strings.Trim(text, "0123456789abcdef") == "" }

func isID(text string) bool {
	hex, ok := strings.CutPrefix(text, "sha256:")
	return ok && len(hex) == 64 && isHex(hex)
}

func (s *Store) ids() ([]digest.Digest, error) {
	entries, err := os.ReadDir(s.path("images"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []digest.Digest
	for _, entry := range entries {
		if id := "sha256:" + entry.Name(); isID(id) {
			ids = append(ids, digest.Digest(id))
		}
	}
	return ids, err
}

// parseName completes a name as Docker does. Of a tag and a digest, it keeps the digest.
func parseName(name string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("%w %q: %w", ErrInvalidName, name, err)
	}
	return named, nil
}

// Repository returns the full name of an image less its tag and digest, by which logins are found.
func Repository(name string) (string, error) {
	named, err := parseName(name)
	if err != nil {
		return "", err
	}
	return named.Name(), nil
}

// resolve returns the ID that a name or an ID stands for, and the full name if it was one.
func (all names) resolve(nameOrID string) (id digest.Digest, name string, _ error) {
	if full := "sha256:" + strings.TrimPrefix(nameOrID, "sha256:"); isID(full) {
		return digest.Digest(full), "", nil
	}
	named, err := parseName(nameOrID)
	if err != nil {
		return "", "", err
	}
	id, ok := all[named.String()]
	if !ok {
		return "", "", notFound(nameOrID)
	}
	return id, named.String(), nil
}

func (all names) describe(id digest.Digest, r record) Image {
	image := Image{ID: id.String(), Size: r.Size, Config: r.Config, Created: r.Created, Notes: r.Notes}
	for name, named := range all {
		switch {
		case named != id:
		case strings.Contains(name, "@"):
			image.Digests = append(image.Digests, name)
		default:
			image.Tags = append(image.Tags, name)
		}
	}
	slices.Sort(image.Tags)
	slices.Sort(image.Digests)
	return image
}

// Find returns the image that has a name or a whole ID. It reads two small files and takes no lock.
func (s *Store) Find(nameOrID string) (Image, error) {
	all, err := s.readNames()
	if err != nil {
		return Image{}, err
	}
	id, _, err := all.resolve(nameOrID)
	if err != nil {
		return Image{}, err
	}
	r, err := s.readRecord(id)
	if errors.Is(err, ErrNotFound) {
		return Image{}, notFound(nameOrID)
	} else if err != nil {
		return Image{}, err
	}
	return all.describe(id, r), nil
}

// List returns all images, in the order of their IDs.
func (s *Store) List() ([]Image, error) {
	ids, err := s.ids()
	if err != nil {
		return nil, err
	}
	all, err := s.readNames()
	if err != nil {
		return nil, err
	}
	var list []Image
	for _, id := range ids {
		if r, err := s.readRecord(id); err == nil {
			list = append(list, all.describe(id, r))
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return list, nil
}

// register makes an image exist, whose layers are on disk, and moves names to it.
func (s *Store) register(ctx context.Context, id digest.Digest, r record, given []string) (Image, error) {
	lock, err := s.lockStore(ctx)
	if err != nil {
		return Image{}, err
	}
	defer lock.release()
	stored, err := s.readNames()
	if err != nil {
		return Image{}, err
	}
	ids, err := s.ids()
	if err != nil {
		return Image{}, err
	}
	all := maps.Clone(stored)
	maps.DeleteFunc(all, func(_ string, id digest.Digest) bool { return !slices.Contains(ids, id) })
	for _, name := range given {
		all[name] = id
	}
	// The image comes first, so that a tag never leaves its old image for nothing.
	if _, err = s.readRecord(id); errors.Is(err, ErrNotFound) {
		err = writeJSON(s.path("images", id.Encoded()), r)
	}
	if err == nil && !maps.Equal(all, stored) {
		err = writeJSON(s.path("names.json"), all)
	}
	if err != nil && !slices.Contains(ids, id) {
		_ = s.unregister(id) // If this fails too, the image is whole and only lacks its name.
	}
	return all.describe(id, r), err
}
