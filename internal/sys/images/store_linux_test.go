package images

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

func TestReadingChangesNothingOnDisk(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	_, err := s.Find("nginx")
	equal(t, []bool{errors.Is(err, ErrNotFound), errors.Is(s.Remove(t.Context(), "nginx"), ErrNotFound)}, []bool{true, true})
	_, err = s.Find("Nginx:")
	equal(t, errors.Is(err, ErrInvalidName), true)
	equal(t, len(ok(s.List())(t))+len(ok(s.InUse())(t)), 0)
	check(t, s.Collect(t.Context()))
	equal(t, contents(t, filepath.Dir(s.dir)), map[string]string{})
}

func TestRemoveFreesOnlyWhatNoOtherImageNeeds(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	base := it.PlainLayer(it.File("base", "1"))
	old := load(t, s, "app:1", base, it.PlainLayer(it.File("v", "old")))
	newer := it.PlainLayer(it.File("v", "new"))
	load(t, s, "app:1", base, newer)
	current := load(t, s, "app:2", base, newer)
	equal(t, current.Tags, []string{"docker.io/library/app:1", "docker.io/library/app:2"})
	equal(t, ok(s.Find(old.ID))(t).Tags, []string(nil))
	holdsOnly(t, s, 2, 3)

	check(t, s.Remove(t.Context(), old.ID))
	check(t, s.Remove(t.Context(), "app:1"))
	holdsOnly(t, s, 1, 2)
	equal(t, ok(s.List())(t)[0].Tags, []string{"docker.io/library/app:2"})
	equal(t, mountedContents(t, s, current), map[string]string{"base": "1", "v": "new"})

	check(t, s.Remove(t.Context(), "app:2"))
	holdsOnly(t, s, 0, 0)
	// The names of a removed image do not return with it.
	equal(t, load(t, s, "again", base, newer).Tags, []string{"docker.io/library/again:latest"})
}

func TestDamagedFilesAreMendedByGettingTheImageAgain(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	layer := it.PlainLayer(it.File("a", "1"))
	image := load(t, s, "app", layer)
	for _, file := range []string{s.path("names.json"), s.path("images", digest.Digest(image.ID).Encoded())} {
		check(t, os.WriteFile(file, []byte("\x00\x00"), 0o600))
		_, err := s.Find("app")
		equal(t, errors.Is(err, ErrNotFound), true)
		equal(t, load(t, s, "app", layer), image)
	}
}

func TestOnlyItsOwnKindOfStoreIsUsed(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app")
	s.inUserNS = !s.inUserNS
	_, err := s.Mount(image.ID, t.TempDir(), MountOptions{})
	failsWith(t, err, "were stored", DirVariable)
	failsWith(t, tryLoad(t, s, "app", it.New()), "were stored")

	s = storeIn(t, t.TempDir())
	check(t, os.MkdirAll(s.path("work", "thesis"), 0o700))
	failsWith(t, tryLoad(t, s, "app", it.New()), "is not a store of images")
	check(t, s.Collect(t.Context()))
	equal(t, contents(t, s.dir), map[string]string{"work": "/", "work/thesis": "/"})
}

func TestRemovalsSpareTheLayersOfConcurrentLoads(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "store")
	base := it.PlainLayer(it.File("base", "1"))
	var users sync.WaitGroup
	for user := range 4 {
		s, name, point := storeIn(t, dir), fmt.Sprint("app", user), t.TempDir()
		image := it.New(base, it.PlainLayer(it.File("implied/own", name)))
		round := func() error {
			if err := tryLoad(t, s, name, image); err != nil {
				return err
			}
			rootfs, err := s.Mount(image.ID(), point, MountOptions{})
			if err != nil {
				return err
			}
			_, lower := os.Stat(rootfs + "/base")
			_, upper := os.Stat(rootfs + "/implied/own")
			return errors.Join(lower, upper, s.Unmount(point), s.Remove(t.Context(), name))
		}
		users.Go(func() {
			for range 8 {
				if err := round(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	users.Wait()
	s := storeIn(t, dir)
	check(t, s.Collect(t.Context()))
	holdsOnly(t, s, 0, 0)
}
