package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// tempDir has no link in its path, as the temporary directory has on macOS.
func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	return dir
}

func put(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

func get(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	return info.Mode()
}

func names(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var all []string
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return all
}

func version(t *testing.T, dir string) string {
	t.Helper()
	name, err := os.Readlink(filepath.Join(dir, "..data"))
	check(t, err)
	return name
}

func file(path, text string) backend.File {
	return backend.File{Path: path, Data: []byte(text), Mode: 0o644}
}

func TestWriteFilesReplacesTheContent(t *testing.T) {
	dir := tempDir(t)
	check(t, os.Mkdir(dir+"/mount-point", 0o755))
	files := []backend.File{file("gone", "1"), {Path: "sub/dir/key", Data: []byte("2"), Mode: 0o400}}
	check(t, WriteFiles(dir, files, nil))
	equal(t, "content", get(t, dir+"/sub/dir/key"), "2")
	equal(t, "mode", modeOf(t, dir+"/sub/dir/key"), 0o400)

	first := version(t, dir)
	check(t, WriteFiles(dir, files, nil))
	equal(t, "version after the same files", version(t, dir), first)

	files[1].Mode = 0o666
	check(t, WriteFiles(dir, files, nil))
	equal(t, "changed mode", modeOf(t, dir+"/sub/dir/key"), 0o666)

	check(t, WriteFiles(dir, []backend.File{file("sub", "now a file")}, nil))
	equal(t, "entries", names(t, dir), []string{version(t, dir), "..data", "mount-point", "sub"})
	equal(t, "content", get(t, dir+"/sub"), "now a file")

	check(t, WriteFiles(dir, nil, nil))
	equal(t, "entries when empty", names(t, dir), []string{version(t, dir), "..data", "mount-point"})
}

func TestWriteFilesFinishesAWriteThatWasCutShort(t *testing.T) {
	dir, files := tempDir(t), []backend.File{file("key", "value")}
	check(t, WriteFiles(dir, files, nil))
	check(t, errors.Join(os.Remove(dir+"/key"), os.Symlink("..half", dir+"/..data_tmp")))
	put(t, dir+"/..half/key", "va")
	check(t, WriteFiles(dir, files, nil))
	equal(t, "entries", names(t, dir), []string{version(t, dir), "..data", "key"})
}

func TestReadersNeverSeeAMixture(t *testing.T) {
	dir := tempDir(t)
	write := func(text string) error { return WriteFiles(dir, []backend.File{file("a", text), file("b", text)}, nil) }
	check(t, write("first"))
	var writers sync.WaitGroup
	defer writers.Wait()
	for writer := range 2 {
		writers.Go(func() {
			for i := range 30 {
				if err := write(fmt.Sprint(writer, i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range 300 {
		current := dir + "/" + version(t, dir)
		a, errA := os.ReadFile(current + "/a")
		b, errB := os.ReadFile(current + "/b")
		if err := errors.Join(errA, errB); err != nil && current == dir+"/"+version(t, dir) || err == nil && string(a) != string(b) {
			t.Fatalf("read %q and %q: %v", a, b, err)
		}
	}
}

func TestWriteFilesRefusesBadPathsAndKeepsTheOld(t *testing.T) {
	dir := tempDir(t)
	check(t, WriteFiles(dir, []backend.File{file("key", "old")}, nil))
	for _, path := range []string{"", ".", "/abs", "../out", "a/../b", "..data", "./..x", "key/below", "nul\x00"} {
		if err := WriteFiles(dir, []backend.File{file("key", "new"), file(path, "")}, nil); !errors.Is(err, backend.ErrPermanent) {
			t.Errorf("path %q: got %v", path, err)
		}
	}
	if err := WriteFiles(dir, []backend.File{file("key", "new"), file(strings.Repeat("n", 300), "")}, nil); err == nil {
		t.Error("wrote a name that is too long")
	}
	equal(t, "content", get(t, dir+"/key"), "old")
	equal(t, "entries", names(t, dir), []string{version(t, dir), "..data", "key"})
}

func TestNoLinkLeadsOutOfAVolume(t *testing.T) {
	dir, outside := tempDir(t), tempDir(t)
	put(t, outside+"/key", "outside")
	for _, name := range []string{"..data", "..data_tmp", "..old", "out", "inner/out"} {
		check(t, errors.Join(os.MkdirAll(dir+"/inner", 0o755), os.Symlink(outside, dir+"/"+name)))
	}
	check(t, os.Symlink(outside+"/missing", dir+"/dangling"))
	check(t, os.Symlink("../"+filepath.Base(outside), dir+"/relative"))

	for _, sub := range []string{"out", "out/key", "out/new", "inner/out/new/deeper", "dangling", "dangling/new", "relative", "../x", "/"} {
		if path, err := SubPath(dir, sub); err == nil {
			t.Errorf("subPath %q gave %s", sub, path)
		}
	}
	if data, err := ReadFile(dir, "out/key", 100); err == nil {
		t.Errorf("read %q", data)
	}
	if MakeMountPoint(dir, "out/new", true) == nil {
		t.Error("made a mount point through a link")
	}
	check(t, GiveToGroup(t.Context(), dir, int64(os.Getgid())))
	check(t, WriteFiles(dir, []backend.File{file("key", "inside")}, nil))
	check(t, RemoveAll(dir))

	equal(t, "what is outside", names(t, outside), []string{"key"})
	equal(t, "its content", get(t, outside+"/key"), "outside")
	equal(t, "its mode", modeOf(t, outside+"/key"), 0o600)
}

func TestSubPath(t *testing.T) {
	dir := tempDir(t)
	check(t, os.Chmod(dir, 0o777))
	put(t, dir+"/real/file", "")
	check(t, errors.Join(os.Symlink("real", dir+"/relative"), os.Symlink(dir+"/real", dir+"/absolute")))
	for sub, want := range map[string]string{
		"relative/file": "/real/file", "absolute/file": "/real/file", "absolute/new/dir/": "/real/new/dir", ".": "",
	} {
		path, err := SubPath(dir, sub)
		check(t, err)
		equal(t, sub, path, dir+want)
	}
	equal(t, "mode of a new directory", modeOf(t, dir+"/real/new"), fs.ModeDir|0o777)
}

func TestRemoveAllCopesWithWhatPodsLeave(t *testing.T) {
	parent := tempDir(t)
	dir := parent + "/volume"
	put(t, dir+strings.Repeat("/d", 3*maxDepth)+"/file", "")
	put(t, dir+"/read-only/closed/file", "")
	check(t, errors.Join(unix.Mkfifo(dir+"/pipe", 0o600), os.Chmod(dir+"/read-only/closed", 0), os.Chmod(dir+"/read-only", 0o500)))
	check(t, errors.Join(RemoveAll(dir), RemoveAll(dir), RemoveAll(dir+"/below")))
	equal(t, "what is left", names(t, parent), nil)
}

func TestGroupAccess(t *testing.T) {
	dir, group := tempDir(t), int64(os.Getgid())
	check(t, SetAccess(dir, 0o700, &group))
	equal(t, "the volume", modeOf(t, dir), fs.ModeDir|fs.ModeSetgid|0o770)
	check(t, WriteFiles(dir, []backend.File{{Path: "key", Mode: 0o400}}, &group))
	equal(t, "a written file", modeOf(t, dir+"/key"), 0o440)

	data := tempDir(t)
	put(t, data+"/dir/file", "")
	equal(t, "HasGroup before", HasGroup(data, group), false)
	check(t, GiveToGroup(t.Context(), data, group))
	equal(t, "HasGroup after", HasGroup(data, group), true)
	equal(t, "a file", modeOf(t, data+"/dir/file"), 0o660)
	equal(t, "a directory", modeOf(t, data+"/dir"), fs.ModeDir|fs.ModeSetgid|0o775)
}

func TestAWalkIsBounded(t *testing.T) {
	dir := tempDir(t)
	check(t, os.MkdirAll(dir+strings.Repeat("/d", maxWalkDepth+1), 0o755))
	if err := GiveToGroup(t.Context(), dir, int64(os.Getgid())); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Errorf("got %v", err)
	}
}

func TestReadFile(t *testing.T) {
	dir := tempDir(t)
	put(t, dir+"/env", "A=1\nB=2\n")
	data, err := ReadFile(dir, "env", 4)
	check(t, errors.Join(err, unix.Mkfifo(dir+"/pipe", 0o600)))
	equal(t, "data", string(data), "A=1\n")
	_, err = ReadFile(dir, "missing", 4)
	equal(t, "a missing file", backend.ClassOf(err), backend.ErrAbsent)
	_, err = ReadFile(dir, "pipe", 4)
	equal(t, "a pipe", backend.ClassOf(err), backend.ErrRetry)
}

func TestHostPathTypes(t *testing.T) {
	dir := tempDir(t)
	put(t, dir+"/file", "kept")
	for _, c := range []struct {
		path    string
		kind    v1.HostPathType
		refusal string
	}{
		{dir + "/missing", v1.HostPathUnset, ""},
		{dir + "/missing", v1.HostPathDirectory, "is not a directory"},
		{dir + "/file", v1.HostPathDirectoryOrCreate, "is not a directory"},
		{dir + "/new/dir", v1.HostPathDirectoryOrCreate, ""},
		{dir + "/new/dir", v1.HostPathDirectory, ""},
		{dir + "/new/file", v1.HostPathFileOrCreate, ""},
		{dir + "/new/file", v1.HostPathFile, ""},
		{dir + "/file", v1.HostPathFileOrCreate, ""},
		{dir + "/missing/file", v1.HostPathFileOrCreate, "no such file"},
		{dir + "/file", v1.HostPathSocket, "is not a socket"},
		{os.DevNull, v1.HostPathCharDev, ""},
		{os.DevNull, v1.HostPathBlockDev, "is not a block device"},
		{dir + "/../x", v1.HostPathUnset, "absolute path without"},
		{dir, "Pipe", "not known"},
	} {
		err := PrepareHostPath(&v1.HostPathVolumeSource{Path: c.path, Type: &c.kind})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s as %q: got %v, want %q", c.path, c.kind, err, c.refusal)
		}
	}
	equal(t, "an existing file", get(t, dir+"/file"), "kept")
}
