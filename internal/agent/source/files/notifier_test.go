package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// wakes reports whether a change makes a notifier call for a scan before its first note is due.
func wakes(t *testing.T, dir string, change func()) bool {
	var n notifier
	defer n.close()
	if err := n.follow([]string{dir}); err != nil {
		t.Fatal(err)
	}
	change()
	ctx, cancel := context.WithTimeout(t.Context(), noteDelay/2)
	defer cancel()
	return n.wait(ctx, 0)
}

func TestWritesToOtherFilesCallForNoLook(t *testing.T) {
	for _, name := range []string{"nohup.out", "server.txt", "status", ".hidden"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			file, err := os.Create(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if wakes(t, dir, func() {
				for range 100 {
					_, _ = file.WriteString(strings.Repeat("a line of output\n", 100))
				}
				_, _ = file.WriteString("kind: far too late\n")
			}) {
				t.Error("the manifests were read again")
			}
		})
	}
}

func TestAnOtherFileThatBecomesAManifestCallsForALook(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd")
	if err := os.WriteFile(path, []byte("notes"), 0o600); err != nil {
		t.Fatal(err)
	}
	var n notifier
	defer n.close()
	if err := errors.Join(n.follow([]string{filepath.Dir(path)}), os.WriteFile(path, []byte("kind: Pod"), 0o600)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if !n.wait(ctx, 0) {
		t.Error("it was not noticed")
	}
}

// BenchmarkScan compares a scan of a directory beside a small and a large file that is no manifest.
func BenchmarkScan(b *testing.B) {
	for name, size := range map[string]int{"beside 64 kB": 64 << 10, "beside 5 MB": 5 << 20} {
		b.Run(name, func(b *testing.B) {
			l := Loader{Paths: []string{b.TempDir()}}
			if err := os.WriteFile(filepath.Join(l.Paths[0], "server.out"), []byte(strings.Repeat("line of output.\n", size/16)), 0o600); err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				l.scan()
			}
		})
	}
}
