// Package imagetest makes images, archives of them, and a registry that serves them.
package imagetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"runtime"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// must is for what fails only if a test's own data is wrong.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Entry is one entry of a tar archive.
type Entry struct {
	tar.Header
	Data string
}

// File is a regular file with the mode 0644.
func File(name, data string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, data}
}

// Dir is a directory with the mode 0755.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// HardLink is another name for an earlier entry.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o644}}
}

// WithMode sets the mode, as for chmod.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner sets the user and the group.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// WithXattr sets the only extended attribute.
func (e Entry) WithXattr(name, value string) Entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

// Tar packs entries in their order.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.Size = int64(len(e.Data))
		if e.ModTime.IsZero() {
			e.ModTime = time.Unix(1e9, 0)
		}
		check(w.WriteHeader(&e.Header))
		must(w.Write([]byte(e.Data)))
	}
	check(w.Close())
	return out.Bytes()
}

// Gzip compresses data.
func Gzip(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	check(w.Close())
	return out.Bytes()
}

// Zstd compresses data.
func Zstd(data []byte) []byte {
	return must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))).EncodeAll(data, nil)
}

// Layer is a layer as a registry has it.
type Layer struct {
	MediaType string
	Blob      []byte
	DiffID    digest.Digest
}

// PlainLayer is a layer that is not compressed.
func PlainLayer(entries ...Entry) Layer {
	plain := Tar(entries...)
	return Layer{ocispec.MediaTypeImageLayer, plain, digest.FromBytes(plain)}
}

// GzipLayer is the usual kind of layer.
func GzipLayer(entries ...Entry) Layer {
	plain := PlainLayer(entries...)
	return Layer{ocispec.MediaTypeImageLayerGzip, Gzip(plain.Blob), plain.DiffID}
}

// ZstdLayer is a layer compressed with zstd.
func ZstdLayer(entries ...Entry) Layer {
	plain := PlainLayer(entries...)
	return Layer{ocispec.MediaTypeImageLayerZstd, Zstd(plain.Blob), plain.DiffID}
}

// Digest is that of the blob.
func (l Layer) Digest() digest.Digest { return digest.FromBytes(l.Blob) }

// Image is an image for one platform.
type Image struct {
	// Layers has the lowest first.
	Layers []Layer
	Config ocispec.ImageConfig
	// Platform is this machine's if it has no architecture.
	Platform ocispec.Platform
}

// New returns an image of layers.
func New(layers ...Layer) Image { return Image{Layers: layers} }

func (i Image) platform() ocispec.Platform {
	if i.Platform.Architecture == "" {
		return ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}
	}
	return i.Platform
}

// ConfigJSON is the image's configuration.
func (i Image) ConfigJSON() []byte {
	config := ocispec.Image{Platform: i.platform(), Config: i.Config, RootFS: ocispec.RootFS{Type: "layers"}}
	for _, layer := range i.Layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.DiffID)
	}
	return must(json.Marshal(config))
}

// ID is the digest of the configuration.
func (i Image) ID() string { return digest.FromBytes(i.ConfigJSON()).String() }

// Blobs is content by its digest.
type Blobs map[digest.Digest][]byte

func (b Blobs) add(mediaType string, data []byte) ocispec.Descriptor {
	id := digest.FromBytes(data)
	b[id] = data
	return ocispec.Descriptor{MediaType: mediaType, Digest: id, Size: int64(len(data))}
}

// Add stores an image and describes its manifest. For several it describes an index of them.
func (b Blobs) Add(images ...Image) ocispec.Descriptor {
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	for _, image := range images {
		manifest := ocispec.Manifest{Versioned: index.Versioned, MediaType: ocispec.MediaTypeImageManifest, Config: b.add(ocispec.MediaTypeImageConfig, image.ConfigJSON())}
		for _, layer := range image.Layers {
			manifest.Layers = append(manifest.Layers, b.add(layer.MediaType, layer.Blob))
		}
		entry := b.add(manifest.MediaType, must(json.Marshal(manifest)))
		if len(images) == 1 {
			return entry
		}
		entry.Platform = new(image.platform())
		index.Manifests = append(index.Manifests, entry)
	}
	return b.add(index.MediaType, must(json.Marshal(index)))
}
