package images

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

func TestDockerSaveArchives(t *testing.T) {
	t.Parallel()
	base := it.PlainLayer(it.File("base", "1"))
	web, db := it.New(base, it.PlainLayer(it.File("web", "2"))), it.New(base, base)
	plain := it.Tar(it.DockerSave(map[string]it.Image{"web": web, "registry.test/web:2": web, "team/db:1": db})...)
	for name, data := range map[string][]byte{"plain": plain, "gzip": it.Gzip(plain), "zstd": it.Zstd(plain)} {
		file := filepath.Join(t.TempDir(), name)
		check(t, os.WriteFile(file, data, 0o600))
		pipe, writer, err := os.Pipe()
		check(t, err)
		go func() {
			defer writer.Close()
			_, _ = writer.Write(data) // The load fails if this does.
		}()
		for _, in := range []*os.File{ok(os.Open(file))(t), pipe} {
			s := newStore(t)
			loaded := ok(s.Load(t.Context(), in))(t)
			in.Close()
			equal(t, len(loaded), 2)
			equal(t, loaded[0].ID, web.ID())
			equal(t, loaded[0].Tags, []string{"docker.io/library/web:latest", "registry.test/web:2"})
			equal(t, mountedContents(t, s, loaded[0]), map[string]string{"base": "1", "web": "2"})
			equal(t, ok(s.Find("docker.io/team/db:1"))(t), loaded[1])
			holdsOnly(t, s, 2, 3)
		}
	}
}

func TestOCIArchives(t *testing.T) {
	t.Parallel()
	image := it.New(it.GzipLayer(it.File("a", "1")))
	foreign := it.Image{Layers: []it.Layer{it.GzipLayer(it.File("a", "foreign"))}, Platform: ocispec.Platform{OS: "linux", Architecture: "mips"}}
	blobs := it.Blobs{}
	manifest, index, other := blobs.Add(image), blobs.Add(foreign, image), blobs.Add(foreign)
	other.Platform = &foreign.Platform
	// An archive of one platform still has the index of all.
	delete(blobs, other.Digest)
	standard := func(name string) ocispec.Descriptor {
		entry := manifest
		entry.Annotations = map[string]string{ocispec.AnnotationRefName: name}
		return entry
	}
	dotted := blobs.Layout(it.Named(manifest, "app:1"))
	for i := range dotted {
		dotted[i].Name = "./" + dotted[i].Name
	}
	const app = "docker.io/library/app"
	for name, test := range map[string]struct {
		entries []it.Entry
		names   []string
	}{
		"containerd": {blobs.Layout(it.Named(index, app+":1")), []string{app + ":1", app + "@" + index.Digest.String()}},
		"podman":     {blobs.Layout(standard("localhost/app:1")), []string{"localhost/app:1", "localhost/app@" + manifest.Digest.String()}},
		"only a tag": {blobs.Layout(standard("latest")), nil},
		"tar .":      {dotted, []string{app + ":1", app + "@" + manifest.Digest.String()}},
		"platforms":  {blobs.Layout(it.Named(other, "app:1"), it.Named(manifest, "app:1")), []string{app + ":1", app + "@" + manifest.Digest.String()}},
		"both lists": {append(blobs.Layout(manifest), it.DockerSave(map[string]it.Image{"app:1": image})...), []string{app + ":1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			loaded := ok(s.Load(t.Context(), bytes.NewReader(it.Tar(test.entries...))))(t)
			equal(t, len(loaded), 1)
			equal(t, slices.Concat(loaded[0].Tags, loaded[0].Digests), test.names)
			equal(t, mountedContents(t, s, loaded[0]), map[string]string{"a": "1"})
		})
	}
}

func TestABadArchiveIsExplained(t *testing.T) {
	t.Parallel()
	image := it.New(it.PlainLayer(it.File("a", strings.Repeat("x", 9000))))
	saved := it.DockerSave(map[string]it.Image{"app": image})
	whole := it.Tar(saved...)
	blobs := it.Blobs{}
	manifest := blobs.Add(image)
	blobs[manifest.Digest] = []byte("{}")
	for _, test := range []struct {
		want string
		data []byte
	}{
		{"is empty", nil},
		{"not an archive from `docker save`", []byte("apiVersion: v1\n")},
		{"PowerShell", append([]byte("\xff\xfe"), whole...)},
		{"xz -dc", []byte("\xfd7zXZ\x00 and so on")},
		{"`docker export` writes no image", it.Tar(it.File("bin/sh", ""))},
		{"cut short", whole[:5000]},
		{"cut short", it.Gzip(whole)[:200]},
		{"the archive lacks", it.Tar(saved[0], saved[2])},
		{"the archive lacks", it.Tar(saved[0], it.Symlink(saved[1].Name, "layer.tar"), saved[2])},
		{"manifest.json is malformed", it.Tar(it.File("manifest.json", "{"))},
		{"lists no image", it.Tar(it.File("manifest.json", "[]"))},
		{`invalid image name "App\x1b"`, it.Tar(it.DockerSave(map[string]it.Image{"App\x1b": image})...)},
		{"is corrupt", it.Tar(blobs.Layout(manifest)...)},
		{"invalid digest", it.Tar(blobs.Layout(ocispec.Descriptor{Digest: "sha256:../../x"})...)},
	} {
		s := newStore(t)
		_, err := s.Load(t.Context(), bytes.NewReader(test.data))
		failsWith(t, err, test.want)
		holdsOnly(t, s, 0, 0)
	}
}
