package images

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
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

	equal(t, ok(s.Pull(t.Context(), host+"/team/app@"+top, nil, nil))(t), image)
	r.Push("team/app:2", pushed)
	equal(t, len(ok(s.Pull(t.Context(), host+"/team/app:2", nil, func(p Progress) { last = p }))(t).Tags), 2)
	for i, layer := range pushed.Layers {
		equal(t, last.Layers[i].State, LayerPresent)
		equal(t, r.Requests(layer.Digest()), 1)
	}
	holdsOnly(t, s, 1, 3)

	if _, err := s.Pull(t.Context(), host+"/team/app:absent", nil, nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("an absent tag gave %v", err)
	}
}

func TestACurrentImageCostsNoPullButNeedsTheLogin(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	var gets atomic.Int32
	name := serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if request.Method == http.MethodGet {
			gets.Add(1)
		}
		r.ServeHTTP(w, request)
	})) + "/app"
	first, second := it.New(it.GzipLayer(it.File("v", "1"))), it.New(it.GzipLayer(it.File("v", "2")))
	pull := func(want it.Image, wantGets int32) {
		t.Helper()
		equal(t, ok(s.Pull(t.Context(), name, &Auth{Username: "me", Password: "right"}, nil))(t).ID, want.ID())
		equal(t, ok(s.Find(name))(t).ID, want.ID())
		equal(t, gets.Swap(0), wantGets)
	}
	r.Push("app:latest", first)
	pull(first, 3)
	pull(first, 0)
	_, err := s.Pull(t.Context(), name, nil, nil)
	equal(t, errors.Is(err, ErrDenied), true)

	r.Push("app:latest", second)
	pull(second, 3)
	r.Push("app:latest", first)
	pull(first, 2)
	check(t, os.RemoveAll(s.layerDir(first.Layers[0].DiffID)))
	pull(first, 3)
}

func TestAnIndexGivesThisMachinesImage(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	host := serve(t, r)
	native, foreign, windows, attestation := it.New(it.GzipLayer()), it.New(), it.New(), it.New()
	foreign.Platform, windows.Platform, attestation.Platform = platforms.MustParse("linux/mips"), platforms.MustParse("windows/amd64"), ocispec.Platform{OS: "unknown", Architecture: "unknown"}
	index := r.Push("app:all", attestation, foreign, windows, native)
	image := ok(s.Pull(t.Context(), host+"/app:all", nil, nil))(t)
	equal(t, []string{image.ID, image.Digests[0]}, []string{native.ID(), host + "/app@" + index.String()})

	r.Push("app:others", foreign, windows, attestation)
	_, err := s.Pull(t.Context(), host+"/app:others", nil, nil)
	failsWith(t, err, "no image for this machine", `only for "linux/mips", "windows/amd64"`)
	r.Push("app:windows", windows)
	_, err = s.Pull(t.Context(), host+"/app:windows", nil, nil)
	failsWith(t, err, `it is for "windows"`)
	r.Push("app:foreign", foreign)
	failsWith(t, errors.New(strings.Join(ok(s.Pull(t.Context(), host+"/app:foreign", nil, nil))(t).Notes, "")), "only with an emulator")
}

func TestTheBestPlatformWinsInAnyOrder(t *testing.T) {
	t.Parallel()
	var entries []ocispec.Descriptor
	for _, name := range []string{"linux/386", "linux/amd64/v3", "linux/arm/v6", "linux/arm/v7", "linux/amd64", "linux/arm64/v8"} {
		entries = append(entries, ocispec.Descriptor{Digest: it.PlainLayer().DiffID, MediaType: name, Platform: new(platforms.MustParse(name))})
	}
	for machine, want := range map[string]string{"linux/amd64": "linux/amd64", "linux/arm64": "linux/arm64/v8", "linux/arm/v7": "linux/arm/v7", "linux/arm/v6": "linux/arm/v6"} {
		equal(t, ok(choose(entries, platforms.MustParse(machine)))(t).MediaType, want)
	}
}

func TestWhatIsNotAnImageIsExplained(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	host := serve(t, r)
	for want, manifest := range map[string]string{
		"Docker's first format":   `{"schemaVersion": 1, "fsLayers": []}`,
		"not a container image":   `{"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json"}}`,
		"malformed":               `{"layers": 3}`,
		"is this a registry?":     `<html>`,
		"lists none at all":       `{"manifests": []}`,
		"has the invalid digest":  `{"manifests": [{"digest": "sha256:../x"}]}`,
		"a blob with the digest":  `{"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": "md5:00"}}`,
		"more than 4194304 bytes": "{" + strings.Repeat(" ", 4<<20) + "}",
	} {
		r.PushManifest("app:latest", manifest)
		_, err := s.Pull(t.Context(), host+"/app", nil, nil)
		failsWith(t, err, "pulling "+host+"/app:latest", want)
	}
}

func TestContentIsVerifiedToItsEnd(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	host := serve(t, r)
	layer := it.GzipLayer(it.File("a", "1"))
	pushed := it.New(layer)
	// This changes the time in gzip's header, so the blob still unpacks to the right layer.
	altered := append([]byte{}, layer.Blob...)
	altered[4]++
	r.Push("app:latest", pushed)
	r.Replace(layer.Digest(), altered)
	_, err := s.Pull(t.Context(), host+"/app", nil, nil)
	failsWith(t, err, "layer 1 of 1", "corrupt")

	top := r.Push("app:latest", pushed)
	r.Replace(digest.Digest(pushed.ID()), []byte(strings.Replace(string(pushed.ConfigJSON()), "linux", "Linux", 1)))
	_, err = s.Pull(t.Context(), host+"/app", nil, nil)
	failsWith(t, err, "configuration", "corrupt")

	r.Replace(top, []byte("{}"))
	_, err = s.Pull(t.Context(), host+"/app@"+top.String(), nil, nil)
	failsWith(t, err, "does not have the digest")
	holdsOnly(t, s, 0, 0)
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return string(data)
}

// stalling serves a registry that sends half of one layer, and the rest after resume.
func stalling(t *testing.T, r *it.Registry, layer it.Layer) (host string, resume func()) {
	resumed := make(chan struct{})
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !strings.HasSuffix(request.URL.Path, layer.Digest().String()) {
			r.ServeHTTP(w, request)
			return
		}
		r.ServeHTTP(httptest.NewRecorder(), request) // This counts it.
		half := len(layer.Blob) / 2
		_, _ = w.Write(layer.Blob[:half]) // The client may have gone.
		select {
		case <-resumed:
			_, _ = w.Write(layer.Blob[half:])
		case <-request.Context().Done():
		}
	})), func() { close(resumed) }
}

// awaitHalf waits until the first layer is stored, and the second has a part of its file.
func awaitHalf(t *testing.T, s *Store) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		stored, partial := ok(filepath.Glob(s.path("layers/*")))(t), ok(filepath.Glob(s.path("work/*/fs/big")))(t)
		if len(stored) == 1 && len(partial) == 1 {
			return
		}
	}
	t.Fatal("the pull has not come halfway")
}

func TestAKilledPullLeavesNoImageAndTheNextGoesOn(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	small, big := it.GzipLayer(it.File("small", "1")), it.PlainLayer(it.File("big", noise(1<<20)))
	r.Push("app:latest", it.New(small, big))
	host, resume := stalling(t, r, big)
	other := otherProcess(t, "pull", s, host+"/app", "")
	check(t, other.Start())
	awaitHalf(t, s)
	// While it lives, nothing of its own is collected.
	check(t, s.Collect(t.Context()))
	awaitHalf(t, s)
	check(t, other.Process.Kill())
	failsWith(t, other.Wait(), "killed")
	equal(t, len(ok(s.List())(t)), 0)

	resume()
	image := ok(s.Pull(t.Context(), host+"/app", nil, nil))(t)
	equal(t, mountedContents(t, s, image)["big"] == noise(1<<20), true)
	equal(t, r.Requests(small.Digest()), 1)
	holdsOnly(t, s, 1, 2)
}

func TestConcurrentPullsFetchALayerOnce(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	pushed := it.New(it.GzipLayer(it.File("small", "1")), it.PlainLayer(it.File("big", noise(1<<20))))
	r.Push("app:latest", pushed)
	host, resume := stalling(t, r, pushed.Layers[1])
	other := otherProcess(t, "pull", s, host+"/app", "")
	check(t, other.Start())
	awaitHalf(t, s)

	// One that gives up disturbs no other.
	ctx, cancel := context.WithCancel(t.Context())
	whenWaiting := func(do func()) func(Progress) {
		return func(p Progress) {
			if p.Layers[1].State == LayerShared {
				do()
			}
		}
	}
	_, err := s.Pull(ctx, host+"/app", nil, whenWaiting(cancel))
	equal(t, errors.Is(err, context.Canceled), true)

	equal(t, ok(s.Pull(t.Context(), host+"/app", nil, whenWaiting(sync.OnceFunc(resume))))(t).ID, pushed.ID())
	check(t, other.Wait())
	equal(t, []int{r.Requests(pushed.Layers[0].Digest()), r.Requests(pushed.Layers[1].Digest())}, []int{1, 1})
	holdsOnly(t, s, 1, 2)
}

func TestACancelledPullEndsAtOnce(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), new(it.Registry)
	big := it.PlainLayer(it.File("big", noise(1<<20)))
	// The third waits for the second, which never comes.
	r.Push("app:latest", it.New(it.GzipLayer(), big, it.GzipLayer(it.File("implied/x", ""))))
	host, _ := stalling(t, r, big)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := s.Pull(ctx, host+"/app", nil, nil)
		ended <- err
	}()
	awaitHalf(t, s)
	cancel()
	equal(t, errors.Is(<-ended, context.Canceled), true)
	holdsOnly(t, s, 0, 1)
	check(t, s.Collect(t.Context()))
	holdsOnly(t, s, 0, 0)
}

func TestAFullDiskLeavesNoImageAndCanBeFreed(t *testing.T) {
	t.Parallel()
	page := os.Getpagesize()
	disk, r := inMemory(t, fmt.Sprint(64*page)), new(it.Registry)
	s, host := storeIn(t, filepath.Join(disk, "store")), serve(t, r)
	first := load(t, s, "first", it.PlainLayer(it.File("a", noise(20*page))))
	r.Push("app:latest", it.New(it.GzipLayer(it.File("a", noise(2*page))), it.GzipLayer(it.File("b", noise(2*page)))))

	// The disk runs out at each of the pull's writes in turn.
	filler := filepath.Join(disk, "filler")
	fill := func(free int64) {
		failsWith(t, os.WriteFile(filler, make([]byte, 64*page), 0o600), "no space")
		check(t, os.Truncate(filler, ok(os.Stat(filler))(t).Size()-free))
	}
	failures := 0
	for ; ; failures++ {
		fill(int64(failures * page))
		_, err := s.Pull(t.Context(), host+"/app", nil, nil)
		if err == nil {
			break
		}
		failsWith(t, err, "the disk of "+s.dir+" is full")
		equal(t, ok(s.List())(t), []Image{first})
		holdsOnly(t, s, 1, 1)
	}
	if failures < 7 {
		t.Errorf("only %d pulls failed", failures)
	}
	fill(0)
	check(t, s.Remove(t.Context(), "first"))
	holdsOnly(t, s, 1, 2)
}
