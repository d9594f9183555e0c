package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	it "github.com/keelet/keelet/internal/testing/imagetest"
)

func xattr(path, name string) string {
	value := make([]byte, 256)
	n, err := unix.Lgetxattr(path, name, value)
	if err != nil {
		return err.Error()
	}
	return string(value[:n])
}

func TestALayerDeletesWhatIsBelow(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app",
		it.PlainLayer(it.File("file", "1"), it.File("tree/a", "1"), it.File("opaque/old", "1"), it.File("kept", "1")),
		it.PlainLayer(it.File(".wh.file", ""), it.File(".wh.tree", ""), it.File("opaque/new", "2"), it.File("opaque/.wh..wh..opq", "")),
		// This one only implies the directory, which must not make it opaque again.
		it.PlainLayer(it.File("opaque/newer", "3")))
	equal(t, mountedContents(t, s, image), map[string]string{"kept": "1", "opaque": "/", "opaque/new": "2", "opaque/newer": "3"})
}

func TestAWhiteoutInTheLowestLayerLeavesNoTrace(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("d/.wh.ghost", ""), it.File(".wh.a", "")), it.PlainLayer(it.File("a/b/c", "1")))
	equal(t, mountedContents(t, s, image), map[string]string{"d": "/", "a": "/", "a/b": "/", "a/b/c": "1"})
}

// See containerd#1723.
func TestAnImpliedDirectoryKeepsTheModeBelow(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	// The first layer is slow, so the others must wait for it.
	bottom := []it.Entry{it.File("large", strings.Repeat("x", 4<<20)), it.Dir("tmp").WithMode(0o1777).WithOwner(owner(), owner())}
	upper := it.PlainLayer(it.File("tmp/x", ""), it.File("new/x", ""))
	_, rootfs := mount(t, s, load(t, s, "app", it.GzipLayer(bottom...), it.PlainLayer(), upper), MountOptions{})
	equal(t, []string{access(t, rootfs, "tmp"), access(t, rootfs, "new")}, []string{fmt.Sprintf("1777 %d:%[1]d", owner()), "755 0:0"})

	// So the same layer on another parent is another directory.
	_, rootfs = mount(t, s, load(t, s, "other", it.PlainLayer(it.Dir("tmp").WithMode(0o700)), upper), MountOptions{})
	equal(t, access(t, rootfs, "tmp"), "700 0:0")
}

func TestTheUmaskChangesNothing(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	s := newStore(t)
	_, rootfs := mount(t, s, load(t, s, "app", it.PlainLayer(it.File("implied/file", ""))), MountOptions{Writable: true})
	equal(t, []string{access(t, rootfs), access(t, rootfs, "implied"), access(t, rootfs, "implied/file")}, []string{"755 0:0", "755 0:0", "644 0:0"})
	equal(t, unix.Umask(0o077), 0o077)
}

func TestFilesKeepTheirAttributes(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	image := load(t, s, "app", it.PlainLayer(
		it.File("ping", "").WithOwner(owner(), owner()).WithXattr("security.capability", netRaw),
		it.File("su", "").WithMode(0o4755).WithOwner(owner(), 0),
		it.File("noted", "1").WithXattr("user.note", "hello"), it.HardLink("same", "./noted"),
		it.File("foreign", "").WithXattr("com.apple.provenance", "x"),
		it.Entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo", Mode: 0o600}},
		it.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "null", Mode: 0o666, Devmajor: 1, Devminor: 3}}, it.HardLink("null2", "null")))
	_, rootfs := mount(t, s, image, MountOptions{})
	equal(t, xattr(rootfs+"/ping", "security.capability"), netRaw)
	equal(t, xattr(rootfs+"/same", "user.note"), "hello")
	equal(t, access(t, rootfs, "su"), fmt.Sprintf("4755 %d:0", owner()))
	equal(t, ok(os.Stat(rootfs+"/same"))(t).ModTime().Unix(), int64(1e9))
	want := map[string]string{"ping": "", "su": "", "noted": "1", "same": "1", "foreign": "", "fifo": "p---------"}
	if !s.inUserNS {
		want["null"], want["null2"] = "Dc---------", "Dc---------"
	}
	equal(t, contents(t, rootfs), want)
}

func TestALayerCannotSteerOverlayfs(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("a/1", ""), it.File("b/2", "")),
		it.PlainLayer(it.Dir("a").WithXattr("trusted.overlay.opaque", "y"), it.Dir("b").WithXattr("user.overlay.opaque", "y")))
	equal(t, mountedContents(t, s, image), map[string]string{"a": "/", "a/1": "", "b": "/", "b/2": ""})
}

// See podman#22092.
func TestAnOwnerOutOfRangeBecomesRoot(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	image := load(t, s, "app", it.PlainLayer(it.File("far", "").WithMode(0o6755).WithOwner(172761424, 172761424), it.File("near", "").WithOwner(owner(), 0)))
	_, rootfs := mount(t, s, image, MountOptions{})
	equal(t, access(t, rootfs, "near"), fmt.Sprintf("644 %d:0", owner()))
	if !s.inUserNS {
		equal(t, access(t, rootfs, "far"), "6755 172761424:172761424")
		equal(t, image.Notes, []string(nil))
		return
	}
	equal(t, access(t, rootfs, "far"), "755 0:0")
	failsWith(t, errors.New(strings.Join(image.Notes, "")), "1 of its files", "/etc/subuid")
}

func readInImage(t *testing.T, s *Store, name, file string) []byte {
	t.Helper()
	_, rootfs := mount(t, s, ok(s.Find(name))(t), MountOptions{})
	return ok(os.ReadFile(filepath.Join(rootfs, file)))(t)
}

// outside makes a directory beside a store, and returns a check that nothing has touched it
// or appeared near it.
func outside(t *testing.T) (s *Store, victim string, untouched func()) {
	top := inMemory(t, "64m")
	s, victim = storeIn(t, filepath.Join(top, "store")), filepath.Join(top, "victim")
	check(t, errors.Join(os.Mkdir(victim, 0o700), os.WriteFile(filepath.Join(victim, "file"), []byte("mine"), 0o600)))
	// Any change to a file, a new link included, moves its ctime.
	state := func() (all []any) {
		for _, path := range []string{victim, filepath.Join(victim, "file")} {
			stat := ok(os.Lstat(path))(t).Sys().(*syscall.Stat_t)
			all = append(all, stat.Ctim, stat.Mtim, stat.Mode, stat.Nlink, stat.Uid)
		}
		return append(all, contents(t, victim))
	}
	before := state()
	return s, victim, func() {
		t.Helper()
		equal(t, state(), before)
		for pattern, allowed := range map[string]string{"*": "store victim", "store/*": "format names.json images layers holds work", "store/layers/*/*": "fs info.json", "store/work/*": ""} {
			for _, path := range ok(filepath.Glob(filepath.Join(top, pattern)))(t) {
				if !strings.Contains(" "+allowed+" ", " "+filepath.Base(path)+" ") {
					t.Fatalf("%s has appeared", path)
				}
			}
		}
	}
}

func TestALayerWritesNothingOutsideItsDirectory(t *testing.T) {
	t.Parallel()
	s, victim, untouched := outside(t)
	up := "../../../../victim" // From store/work/CHAIN/fs.
	for name, test := range map[string]struct {
		entries []it.Entry
		// lands is where the file must be within the image. Without it the layer must be refused.
		lands string
	}{
		"dots":                    {[]it.Entry{it.File(up+"/file", "x")}, "victim/file"},
		"absolute name":           {[]it.Entry{it.File(victim+"/file", "x")}, victim[1:] + "/file"},
		"through a relative link": {[]it.Entry{it.Symlink("l", up), it.File("l/file", "x")}, "victim/file"},
		"through an absolute one": {[]it.Entry{it.Symlink("l", victim), it.File("l/file", "x")}, victim[1:] + "/file"},
		"through two":             {[]it.Entry{it.Symlink("a", "."), it.Symlink("a/b", ".."), it.File("b/x", "x")}, "x"},
		"over a link":             {[]it.Entry{it.Symlink("l", victim+"/file"), it.File("l", "x")}, "l"},
		"directory over a link":   {[]it.Entry{it.Symlink("l", victim), it.Dir("l").WithMode(0o777), it.File("l/file", "x")}, "l/file"},
		"link over a directory":   {[]it.Entry{it.Dir(victim), it.Dir("d"), it.Symlink("d", victim), it.File("d/file", "x")}, victim[1:] + "/file"},
		"hard link to a link":     {[]it.Entry{it.Symlink("l", victim+"/file"), it.HardLink("h", "l").WithMode(0o777), it.File("x", "x")}, "x"},
		"whiteout through a link": {[]it.Entry{it.Symlink("l", victim), it.File("l/.wh.file", ""), it.File("l/.wh..wh..opq", ""), it.File("x", "x")}, "x"},
		"the root as a link":      {[]it.Entry{it.Symlink(".", victim), it.Symlink("..", victim), it.File("file", "x")}, "file"},
		"hard link":               {entries: []it.Entry{it.HardLink("h", up+"/file")}},
		"absolute hard link":      {entries: []it.Entry{it.HardLink("h", victim+"/file")}},
		"hard link through one":   {entries: []it.Entry{it.Symlink("l", victim), it.HardLink("h", "l/file")}},
		"whiteout of the parent":  {entries: []it.Entry{it.File(".wh...", "")}},
		"loop":                    {entries: []it.Entry{it.Symlink("l", "l"), it.File("l/x", "x")}},
	} {
		// The lowest layer's whiteouts work in another way.
		for _, below := range [][]it.Layer{nil, {it.PlainLayer()}} {
			err := tryLoad(t, s, "app", it.New(append(below, it.PlainLayer(test.entries...))...))
			if (err == nil) != (test.lands != "") {
				t.Errorf("%s: got %v", name, err)
			} else if err == nil && string(readInImage(t, s, "app", test.lands)) != "x" {
				t.Errorf("%s: the file is not at %s", name, test.lands)
			}
			untouched()
		}
	}
}

func TestGeneratedLayersWriteNothingOutside(t *testing.T) {
	t.Parallel()
	s, victim, untouched := outside(t)
	var stored int
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		path := func() string {
			parts := []string{"a", "a", "b", "b", "file", "..", ".", victim, "../../../../victim", ".wh.file", ".wh..wh..opq"}
			name := parts[random.IntN(len(parts))]
			for random.IntN(2) == 0 {
				name += "/" + parts[random.IntN(len(parts))]
			}
			return name
		}
		var layers []it.Layer
		for range 2 {
			var entries []it.Entry
			for range 5 {
				choices := []it.Entry{it.File(path(), "x"), it.Dir(path()), it.Symlink(path(), path()), it.Symlink(path(), path()), it.HardLink(path(), path())}
				entries = append(entries, choices[random.IntN(4+int(seed%2))].WithMode(0o777).WithOwner(owner(), 0))
			}
			layers = append(layers, it.PlainLayer(entries...))
		}
		if tryLoad(t, s, "app", it.New(layers...)) == nil {
			stored++
		}
		if untouched(); t.Failed() {
			t.Fatal("seed", seed)
		}
	}
	if stored < 15 {
		t.Errorf("only %d images were accepted, so most entries were never written", stored)
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	var many, tooDeep []it.Layer
	for i := range 11 {
		many = append(many, it.PlainLayer(it.File(fmt.Sprint(i), ""), it.File("other", "")))
	}
	for range MaxLayers + 1 {
		tooDeep = append(tooDeep, it.PlainLayer())
	}
	half := it.GzipLayer(it.File("zeros", strings.Repeat("\x00", 600<<10)))
	padded := append(it.Tar(), make([]byte, 2<<20)...)
	deep := strings.Repeat("d/", 30)
	for name, test := range map[string]struct {
		layers []it.Layer
		want   string
	}{
		"bytes of all layers":    {[]it.Layer{half, half}, "more than 1048576 bytes"},
		"bytes after the end":    {[]it.Layer{{Blob: it.Zstd(padded), DiffID: digest.FromBytes(padded)}}, "more than 1048576 bytes"},
		"entries of all layers":  {many, "more than 20 files"},
		"implied directories":    {[]it.Layer{it.PlainLayer(it.File(deep+"x", ""))}, "more than 20 files"},
		"implied through a link": {[]it.Layer{it.PlainLayer(it.File("d/x", ""), it.Symlink("d", "e/"+deep), it.File("d/x", ""))}, "more than 20 files"},
		"attributes":             {[]it.Layer{it.PlainLayer(it.Dir("d").WithXattr("user.a", strings.Repeat("x", 20000)))}, "paths and attributes"},
		"layers":                 {tooDeep, "257 layers, and the limit is 256"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			s.maxBytes, s.maxEntries, s.maxHeaders = 1<<20, 20, 10000
			err := tryLoad(t, s, "app", it.New(test.layers...))
			failsWith(t, err, test.want)
			equal(t, errors.Is(err, ErrTooLarge), true)
			holdsOnly(t, s, 0, 0)
		})
	}
}

func TestABadLayerIsNamedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	good := it.PlainLayer(it.File("lower", "1"))
	text := bytes.Repeat([]byte("not a tar archive\n"), 100)
	cut := it.Tar(it.File("big", strings.Repeat("x", 5000)))[:2000]
	for want, layer := range map[string]it.Layer{
		"but the image's configuration says":                              {Blob: it.Tar(it.File("other", "")), DiffID: digest.FromString("")},
		"not a valid tar archive":                                         {Blob: text, DiffID: digest.FromBytes(text)},
		`at "/big": unexpected EOF`:                                       {Blob: cut, DiffID: digest.FromBytes(cut)},
		`"/h" is a hard link to "/lower", which is not in the same layer`: it.PlainLayer(it.HardLink("h", "lower")),
		`at "/\x1b[2J/x"`:                                                 it.PlainLayer(it.File("\x1b[2J", ""), it.File("\x1b[2J/x", "")),
	} {
		s := newStore(t)
		err := tryLoad(t, s, "app", it.New(good, layer))
		failsWith(t, err, "layer 2 of 2", want)
		if strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q has an escape code", err)
		}
		holdsOnly(t, s, 0, 0)
	}
}
