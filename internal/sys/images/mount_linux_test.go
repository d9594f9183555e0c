package images

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

func TestAnyNumberOfLayersMounts(t *testing.T) {
	t.Parallel()
	s := storeIn(t, inMemory(t, "64m"))
	for _, count := range []int{0, 1, 2, 127, MaxLayers} {
		var layers []it.Layer
		want := map[string]string{}
		for i := range count {
			layers = append(layers, it.PlainLayer(it.File(fmt.Sprint(i), "x"), it.File("top", fmt.Sprint(i))))
			want[fmt.Sprint(i)], want["top"] = "x", fmt.Sprint(i)
		}
		image := load(t, s, "app", layers...)
		for _, writable := range []bool{false, true} {
			_, rootfs := mount(t, s, image, MountOptions{Writable: writable})
			equal(t, contents(t, rootfs), want)
			equal(t, access(t, rootfs), "755 0:0")
			if err := os.WriteFile(filepath.Join(rootfs, "new"), nil, 0o600); writable && err != nil || !writable && !errors.Is(err, syscall.EROFS) {
				t.Errorf("%d layers, writable %t: a write gave %v", count, writable, err)
			}
		}
	}
}

func TestARepeatedLayerMounts(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	repeated := it.PlainLayer(it.File("a", "first"))
	image := load(t, s, "app", repeated, it.PlainLayer(it.File("a", "second")), repeated, repeated)
	equal(t, mountedContents(t, s, image), map[string]string{"a": "first"})
}

func TestPathsMayHoldTheSeparatorsOfMountOptions(t *testing.T) {
	t.Parallel()
	odd := filepath.Join(t.TempDir(), `a,b:c\d "e`)
	s := storeIn(t, filepath.Join(odd, "store"))
	image := load(t, s, "app", it.PlainLayer(it.File("a", "1")))
	dir := filepath.Join(odd, "container")
	equal(t, contents(t, ok(s.Mount(image.ID, dir, MountOptions{Writable: true}))(t)), map[string]string{"a": "1"})
	check(t, s.Unmount(dir))
}

func TestChangesStayInTheirOwnWritableLayer(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("a", "1"), it.Dir("d"), it.File("d/b", "2")))
	dir, rootfs := mount(t, s, image, MountOptions{Writable: true})
	check(t, os.WriteFile(filepath.Join(rootfs, "a"), []byte("changed"), 0o600))
	check(t, os.RemoveAll(filepath.Join(rootfs, "d")))
	equal(t, contents(t, UpperDir(dir))["a"], "changed")
	equal(t, mountedContents(t, s, image), map[string]string{"a": "1", "d": "/", "d/b": "2"})

	// Its unmount would otherwise wait for the whole disk.
	if mounts := ok(mountinfo.GetMounts(mountinfo.SingleEntryFilter(rootfs)))(t); !strings.Contains(mounts[0].VFSOptions, "volatile") {
		t.Errorf("the options are %s", mounts[0].VFSOptions)
	}
	_, err := s.Mount(image.ID, dir, MountOptions{})
	failsWith(t, err, "already mounted")
	equal(t, contents(t, rootfs), map[string]string{"a": "changed"})

	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte("mine"), 0o600))
	check(t, s.Unmount(dir))
	equal(t, contents(t, dir), map[string]string{"config.json": "mine"})
}

func TestAHoldOutlivesItsProcessAndItsMount(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("a", "1")))
	dirs := []string{t.TempDir(), t.TempDir()}
	for _, dir := range dirs {
		// Its mount ends with its namespace, as at a reboot.
		cmd := otherProcess(t, "mount", s, image.ID, dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		check(t, cmd.Run())
	}
	inUse := func() {
		t.Helper()
		equal(t, ok(s.InUse())(t), map[string]bool{image.ID: true})
		if err := s.Remove(t.Context(), "app"); !errors.Is(err, ErrInUse) {
			t.Fatalf("Remove gave %v", err)
		}
	}
	inUse()
	check(t, s.Unmount(dirs[0]))
	check(t, s.Unmount(dirs[0]))
	inUse()
	check(t, os.RemoveAll(dirs[1]))
	check(t, s.Remove(t.Context(), "app"))
	holdsOnly(t, s, 0, 0)
	equal(t, contents(t, s.path("holds")), map[string]string{})
	check(t, s.Unmount(dirs[1]))
}

func TestAFailedMountLeavesNothing(t *testing.T) {
	t.Parallel()
	s, dir := newStore(t), t.TempDir()
	if _, err := s.Mount(it.New().ID(), dir, MountOptions{}); !errors.Is(err, ErrNotFound) {
		t.Errorf("an absent image gave %v", err)
	}
	bottom := it.PlainLayer(it.File("a", "1"))
	image := load(t, s, "app", bottom)
	check(t, os.RemoveAll(s.layerDir(bottom.DiffID)))
	_, err := s.Mount(image.ID, dir, MountOptions{Writable: true})
	failsWith(t, err, "a layer is missing")
	equal(t, contents(t, dir), map[string]string{})
	equal(t, ok(s.InUse())(t), map[string]bool{})

	// The advice works.
	equal(t, mountedContents(t, s, load(t, s, "app", bottom)), map[string]string{"a": "1"})
}

func TestAMountEitherHoldsItsImageOrFindsNone(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	for range 20 {
		image := load(t, s, "app", it.PlainLayer(it.File("a", "1")))
		dir := t.TempDir()
		var mounted, removed error
		var both sync.WaitGroup
		both.Go(func() { removed = s.Remove(t.Context(), image.ID) })
		both.Go(func() { _, mounted = s.Mount(image.ID, dir, MountOptions{}) })
		both.Wait()
		if mounted == nil && errors.Is(removed, ErrInUse) {
			equal(t, contents(t, RootDir(dir)), map[string]string{"a": "1"})
		} else if removed != nil || !errors.Is(mounted, ErrNotFound) {
			t.Errorf("Mount gave %v, and Remove %v", mounted, removed)
		}
		check(t, s.Unmount(dir))
	}
}

func TestAUserNamespaceSeesTheUsualOwners(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("a", "1").WithOwner(owner(), owner())), it.PlainLayer(it.Dir("d")))
	opts := MountOptions{
		Writable: true,
		UIDMap:   []specs.LinuxIDMapping{{HostID: 100000, Size: 65536}}, GIDMap: []specs.LinuxIDMapping{{HostID: 200000, Size: 65536}},
	}
	if s.inUserNS {
		_, err := s.Mount(image.ID, t.TempDir(), opts)
		failsWith(t, err, "needs root")
		return
	}
	dir, rootfs := mount(t, s, image, opts)
	check(t, os.WriteFile(filepath.Join(rootfs, "a"), []byte("2"), 0o600))
	equal(t, []string{access(t, rootfs), access(t, rootfs, "d"), access(t, rootfs, "a")}, []string{"755 100000:200000", "755 100000:200000", "644 101234:201234"})
	equal(t, len(ok(mountinfo.GetMounts(mountinfo.PrefixFilter(dir)))(t)), 1)

	_, plain := mount(t, s, image, MountOptions{})
	equal(t, access(t, plain, "a"), "644 1234:1234")
}

func BenchmarkFindAndMount(b *testing.B) {
	s, dir := newStore(b), b.TempDir()
	for i := range 50 {
		load(b, s, fmt.Sprint("app", i), it.PlainLayer(it.File("a", "1")), it.PlainLayer(it.File("b", fmt.Sprint(i))))
	}
	b.Run("Find", func(b *testing.B) {
		for b.Loop() {
			ok(s.Find("app7"))(b)
		}
	})
	b.Run("MountAndUnmount", func(b *testing.B) {
		id := ok(s.Find("app7"))(b).ID
		for b.Loop() {
			ok(s.Mount(id, dir, MountOptions{Writable: true}))(b)
			check(b, s.Unmount(dir))
		}
	})
}
