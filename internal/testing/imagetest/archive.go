package imagetest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// DockerSave returns the entries of an archive of images, by their names, as Docker wrote
// it before version 25. A layer that repeats is a symbolic link.
func DockerSave(images map[string]Image) []Entry {
	type listed struct {
		Config           string
		RepoTags, Layers []string
	}
	var list []listed
	var entries []Entry
	written := map[digest.Digest]string{}
	for _, name := range slices.Sorted(maps.Keys(images)) {
		image := images[name]
		item := listed{Config: digest.Digest(image.ID()).Encoded() + ".json", RepoTags: []string{name}}
		entries = append(entries, File(item.Config, string(image.ConfigJSON())))
		for _, layer := range image.Layers {
			file := fmt.Sprintf("%064x/layer.tar", len(entries))
			if first, ok := written[layer.Digest()]; ok {
				entries = append(entries, Symlink(file, "../"+first))
			} else {
				entries, written[layer.Digest()] = append(entries, File(file, string(layer.Blob))), file
			}
			item.Layers = append(item.Layers, file)
		}
		list = append(list, item)
	}
	return append(entries, File("manifest.json", string(must(json.Marshal(list)))))
}

// Layout returns the entries of an OCI layout whose index lists manifests.
func (b Blobs) Layout(manifests ...ocispec.Descriptor) []Entry {
	var entries []Entry
	for _, id := range slices.Sorted(maps.Keys(b)) {
		entries = append(entries, File("blobs/sha256/"+id.Encoded(), string(b[id])))
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: manifests}
	return append(entries, File("index.json", string(must(json.Marshal(index)))), File("oci-layout", `{"imageLayoutVersion":"1.0.0"}`))
}

// Named gives an entry of a layout's index a name, as containerd does.
func Named(entry ocispec.Descriptor, name string) ocispec.Descriptor {
	entry.Annotations = map[string]string{"io.containerd.image.name": name}
	return entry
}
