package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/keelet/keelet/backend"
)

func stat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	return info
}

// A mount lasts for as long as its mount point is the same file.
func TestMountPointsOutlastUpdates(t *testing.T) {
	dir := tempDir(t)
	write := func(text string, paths ...string) {
		var files []backend.File
		for _, path := range paths {
			files = append(files, file(path, text))
		}
		check(t, WriteFiles(dir, files, nil))
	}
	keys := []string{"sub/k", "sub/deep/k", "covered/k", "key", "other"}
	write("old", keys...)
	points := map[string]fs.FileInfo{}
	for name, isDir := range map[string]bool{"sub/dir": true, "sub/deep/file": false, "covered": true, "key": false, "new/dir": true} {
		check(t, MakeMountPoint(dir, name, isDir))
		points[name] = stat(t, dir+"/"+name)
		equal(t, name+" is a directory", points[name].IsDir(), isDir)
	}
	holds := func(text string, paths ...string) {
		t.Helper()
		for _, path := range paths {
			equal(t, path, get(t, dir+"/"+path), text)
		}
		for name, before := range points {
			equal(t, name+" is the same", os.SameFile(before, stat(t, dir+"/"+name)), true)
		}
	}
	holds("old", keys...)

	keys = append(keys, "sub/added", "new/added")
	write("longer", keys...)
	holds("longer", keys...)

	write("last", "sub/deep/k")
	holds("last", "sub/deep/k")
	equal(t, "sub", names(t, dir+"/sub"), []string{"deep", "dir"})
	equal(t, "a removed key that is a mount point", get(t, dir+"/key"), "")
	equal(t, "entries", names(t, dir), []string{version(t, dir), "..data", "covered", "key", "new", "sub"})
}

func TestASnapshotOutlastsUpdates(t *testing.T) {
	dir, kept := tempDir(t), tempDir(t)
	check(t, WriteFiles(dir, []backend.File{{Path: "key", Data: []byte("old"), Mode: 0o440}, file("sub/deep/k", "old")}, nil))
	check(t, MakeMountPoint(dir, "sub/dir", true))
	for sub, name := range map[string]string{"key": "file", "./sub/": "dir", "..data": "all", "..data/key": "linked", "absent/k": "empty"} {
		check(t, Snapshot(dir, sub, kept+"/"+name))
	}
	check(t, WriteFiles(dir, []backend.File{file("absent/k", "new")}, nil))

	for _, name := range []string{"file", "dir/deep/k", "all/sub/deep/k", "linked"} {
		equal(t, name, get(t, kept+"/"+name), "old")
	}
	equal(t, "modes", []fs.FileMode{modeOf(t, kept+"/file"), modeOf(t, kept+"/dir")}, []fs.FileMode{0o440, fs.ModeDir | 0o755})
	equal(t, "a part that was missing", names(t, kept+"/empty"), nil)
	equal(t, "that part, once it has come", get(t, dir+"/absent/k"), "new")
}

func TestASnapshotIsOfOneVersion(t *testing.T) {
	dir, kept := tempDir(t), tempDir(t)
	write := func(i int) error {
		return WriteFiles(dir, []backend.File{file("d/a", fmt.Sprint(i)), file("d/b", fmt.Sprint(i))}, nil)
	}
	check(t, write(0))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for i := range 50 {
			if err := write(i); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range 50 {
		target := fmt.Sprint(kept, "/", i)
		check(t, Snapshot(dir, "d", target))
		equal(t, "the second file", get(t, target+"/b"), get(t, target+"/a"))
	}
}

func TestASubPathErrorTellsNothingOfTheHost(t *testing.T) {
	outside := tempDir(t)
	put(t, outside+"/dir/file", "")
	check(t, os.Symlink("loop", outside+"/loop"))
	for _, sub := range []string{"link", "link/file", "link/new/deeper"} {
		answers := map[string]bool{}
		for _, target := range []string{"dir", "dir/file", "dir/file/below", "missing", "missing/below", "loop"} {
			dir := tempDir(t)
			check(t, os.Symlink(outside+"/"+target, dir+"/link"))
			_, err := SubPath(dir, sub)
			if !errors.Is(err, errBadLink) || strings.Contains(err.Error(), outside) {
				t.Fatalf("%s through a link to %s: %v", sub, target, err)
			}
			answers[err.Error()] = true
		}
		equal(t, "different errors for "+sub, len(answers), 1)
	}
}

func TestAVersionStaysWhileItIsKept(t *testing.T) {
	dir := tempDir(t)
	check(t, WriteFiles(dir, []backend.File{file("key", "old")}, nil))
	old := version(t, dir)
	check(t, WriteFiles(dir, []backend.File{file("key", "new")}, nil, old))
	equal(t, "the two versions", []string{get(t, dir+"/"+old+"/key"), get(t, dir+"/key")}, []string{"old", "new"})
	check(t, WriteFiles(dir, []backend.File{file("key", "new")}, nil))
	equal(t, "entries afterwards", names(t, dir), []string{version(t, dir), "..data", "key"})
}
