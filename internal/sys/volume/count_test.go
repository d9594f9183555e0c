//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func count(t *testing.T, path string) Usage {
	t.Helper()
	var c Counter
	check(t, c.Count(t.Context(), path))
	return c.Usage()
}

func TestCountTakesAFileOnceAndFollowsNoLink(t *testing.T) {
	dir, outside := tempDir(t), tempDir(t)
	put(t, dir+"/sub/file", strings.Repeat("data", 1<<14))
	put(t, outside+"/file", "other")
	check(t, errors.Join(os.Link(dir+"/sub/file", dir+"/again"), os.Symlink(outside, dir+"/link")))
	all, file := count(t, dir), count(t, dir+"/again")
	equal(t, "inodes", []uint64{all.Inodes, file.Inodes, count(t, dir+"/absent").Inodes}, []uint64{4, 1, 0})
	if file.Bytes == 0 || all.Bytes < file.Bytes || all.Bytes >= 2*file.Bytes {
		t.Errorf("the file takes %d bytes, and the tree %d", file.Bytes, all.Bytes)
	}
}

func TestCountReachesAnyDepth(t *testing.T) {
	// That is longer than any path may be. The first level takes several reads.
	const depth, siblings = 3000, 600
	dir := tempDir(t)
	t.Cleanup(func() { check(t, RemoveAll(dir+"/d")) })
	for i := range siblings {
		path := fmt.Sprint(dir, "/sibling-", i)
		if i%100 == 0 {
			path += strings.Repeat("/s", 2*maxOpenLevels)
		}
		check(t, os.MkdirAll(path, 0o755))
	}
	fd, err := openLevel(unix.AT_FDCWD, dir)
	check(t, err)
	for range depth {
		check(t, errors.Join(unix.Mkdirat(fd, "d", 0o755), unix.Mkdirat(fd, "leaf", 0o755)))
		below, err := openLevel(fd, "d")
		check(t, errors.Join(err, unix.Close(fd)))
		fd = below
	}
	check(t, unix.Close(fd))

	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: limit.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	equal(t, "inodes", count(t, dir).Inodes, 1+siblings+siblings/100*2*maxOpenLevels+2*depth)
}

func TestCountThatIsCutShortSaysSo(t *testing.T) {
	dir := tempDir(t)
	put(t, dir+"/a/b/c", "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := new(Counter).Count(ctx, dir); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCountDeletedFindsOpenFilesOnTheChosenMounts(t *testing.T) {
	countDeleted := func(chosen bool) Usage {
		var c Counter
		check(t, c.CountDeleted(t.Context(), []string{"/proc/self", "/proc/absent"}, func(_, _ string) bool { return chosen }))
		return c.Usage()
	}
	before, dir := countDeleted(true), tempDir(t)
	for _, name := range []string{"gone", "named (deleted)"} {
		put(t, dir+"/"+name, strings.Repeat("data", 1<<14))
		for range 2 {
			file, err := os.Open(dir + "/" + name)
			check(t, err)
			defer file.Close()
		}
	}
	size := count(t, dir+"/gone").Bytes
	check(t, os.Remove(dir+"/gone"))
	equal(t, "on chosen mounts", countDeleted(true), Usage{before.Bytes + size, before.Inodes + 1})
	equal(t, "on others", countDeleted(false), Usage{})
}
