package images

import (
	"errors"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

func TestPull(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	host := serve(t, r)
	pushed := it.New(it.GzipLayer(it.File("gzip", "1")), it.ZstdLayer(it.File("zstd", "2")), it.PlainLayer(it.File("plain", "3")))
	pushed.Config = ocispec.ImageConfig{User: "app", Cmd: []string{"serve"}, StopSignal: "SIGQUIT"}
	top := r.Push("team/app:latest", pushed).String()

	var last Progress
	image := ok(s.Pull(t.Context(), host+"/team/app", nil, func(p Progress) { last = p }))(t)
	equal(t, image, Image{ID: pushed.ID(), Tags: []string{host + "/team/app:latest"}, Digests: []string{host + "/team/app@" + top}, Size: 3 * 2048, Config: pushed.Config})
	equal(t, mountedContents(t, s, image), map[string]string{"gzip": "1", "zstd": "2", "plain": "3"})
	for i, layer := range pushed.Layers {
		size := int64(len(layer.Blob))
		equal(t, last.Layers[i], LayerProgress{ID: layer.Digest().Encoded()[:12], State: LayerDone, Done: size, Total: size})
	}
	for _, name := range []string{host + "/team/app", host + "/team/app@" + top, host + "/team/app:ignored@" + top, image.ID, image.ID[len("sha256:"):]} {
		equal(t, ok(s.Find(name))(t), image)
	}

	equal(t, ok(s.Pull(t.Context(), host+"/team/app@"+top, nil, func(p Progress) { last = p }))(t), image)
	for i, layer := range pushed.Layers {
		equal(t, last.Layers[i].State, LayerPresent)
		equal(t, r.Requests(layer.Digest()), 1)
	}
	holdsOnly(t, s, 1, 3)

	if _, err := s.Pull(t.Context(), host+"/team/app:absent", nil, nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("an absent tag gave %v", err)
	}
}
