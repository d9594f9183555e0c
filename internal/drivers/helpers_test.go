package drivers

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
)

func must(t *testing.T, err error) {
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

func newHost(t *testing.T) *Host {
	t.Helper()
	h, err := New(Config{RootDir: t.TempDir(), Node: "node", Called: func(string, string, codes.Code, time.Duration) {}, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	h.shareRoot = func() error { return nil }
	return h
}

// put makes files below a directory. Each is "PATH", "PATH = TEXT" or "PATH -> TARGET".
func put(t *testing.T, top string, files ...string) {
	t.Helper()
	for _, file := range files {
		file, target, isLink := strings.Cut(file, " -> ")
		file, text, _ := strings.Cut(file, " = ")
		path := filepath.Join(top, file)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if isLink {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(text), 0o700))
		}
	}
}

// filesBelow lists all that is not a directory.
func filesBelow(t *testing.T, top string) (files []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(top), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

// fakeProgram puts a shell script first in PATH. It returns a function that takes the command lines so far.
func fakeProgram(t *testing.T, name, script string) (calls func() []string) {
	t.Helper()
	dir := t.TempDir()
	log := filepath.Join(dir, "log")
	must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho \"$*\" >>"+log+"\n"+script), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() []string {
		defer func() { must(t, os.RemoveAll(log)) }()
		return strings.FieldsFunc(readLine(log), func(r rune) bool { return r == '\n' })
	}
}
