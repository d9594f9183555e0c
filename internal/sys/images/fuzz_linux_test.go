package images

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	it "github.com/keelet/keelet/internal/testing/imagetest"
	"github.com/keelet/keelet/internal/testing/jsonedit"
)

// FuzzArchive holds that an image which is found in an archive has valid names, and a valid digest for
// each layer, since those become paths. Each input is tried as a whole archive, and as the list, the
// manifest and the configuration in one. Nothing is unpacked.
func FuzzArchive(f *testing.F) {
	image := it.New(it.PlainLayer(it.File("a", "b")))
	blobs := it.Blobs{}
	entry := it.Named(blobs.Add(image), "example.test/app:1")
	layout, saved := blobs.Layout(entry), it.DockerSave(map[string]it.Image{"app:1": image})
	for _, entries := range [][]it.Entry{layout, saved} {
		f.Add(it.Tar(entries...), []byte{})
		from, err := readArchive(sectionOf(it.Tar(entries...)))
		if err != nil {
			f.Fatal(err)
		}
		for name := range from.files {
			if data, err := from.read(name); err == nil && json.Valid(data) {
				f.Add(data, []byte{})
			}
		}
	}
	f.Fuzz(func(t *testing.T, original, edits []byte) {
		input := jsonedit.Apply(original, edits)
		id := digest.FromBytes(input)
		with := func(entries []it.Entry, files ...it.Entry) []byte { return it.Tar(slices.Concat(entries, files)...) }
		for _, content := range [][]byte{
			input,
			with(layout, it.File(ocispec.ImageIndexFile, string(input))),
			with(blobs.Layout(ocispec.Descriptor{Digest: id}), it.File(blobPath(id), string(input))),
			with(saved, it.File("manifest.json", string(input))),
			with(nil, it.File("manifest.json", `[{"Config": "c", "Layers": ["c"]}]`), it.File("c", string(input))),
		} {
			from, err := readArchive(sectionOf(content))
			if err != nil {
				continue
			}
			found, err := from.images(t.Context())
			if err == nil && len(found) == 0 {
				t.Error("an archive gives no image and no error")
			}
			for _, image := range found {
				checkArchived(t, image)
			}
		}
	})
}

func sectionOf(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

func checkArchived(t *testing.T, image archived) {
	diffs := image.config.RootFS.DiffIDs
	if image.id.Validate() != nil || len(diffs) != len(image.layers) || len(diffs) > MaxLayers {
		t.Fatalf("the image %s has %d layers and the digests %q", image.id, len(image.layers), diffs)
	}
	for i, layer := range image.layers {
		if diffs[i].Validate() != nil || layer.Digest != "" && layer.Digest.Validate() != nil || layer.Size < 0 {
			t.Errorf("the layer %q is %+v", diffs[i], layer)
		}
	}
	for _, name := range image.names {
		if named, err := parseName(name); err != nil || named.String() != name {
			t.Errorf("the name %q is looked up as %v, %v", name, named, err)
		}
	}
}
