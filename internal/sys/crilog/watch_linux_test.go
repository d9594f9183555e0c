package crilog_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/sys/crilog"
)

func inotifyInstances() (n int) {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.Contains(target, "inotify") {
			n++
		}
	}
	return n
}

func TestFollowersShareOneInotifyInstance(t *testing.T) {
	const record = "2026-01-01T00:00:01Z stdout F one\n"
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	outputs := map[string]io.Reader{}
	for range 40 {
		path := logFile(t, record)
		outputs[path] = startFollowing(ctx, path, nil)
		expect(t, outputs[path], "one\n")
	}
	if n := inotifyInstances(); n != 1 {
		t.Errorf("there are %d instances", n)
	}
	for path, out := range outputs {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		must(t, err)
		fmt.Fprint(file, record)
		must(t, file.Close())
		expect(t, out, "one\n")
	}
	cancel()
	for _, out := range outputs {
		_, _ = io.ReadAll(out) // It ends with the context's error.
	}
	if n := inotifyInstances(); n != 0 {
		t.Errorf("%d instances are left", n)
	}
}

func TestLinesThatAFullDiskLostAreCounted(t *testing.T) {
	w, err := crilog.NewWriter("/dev/full", 1<<20, 2)
	must(t, err)
	fmt.Fprint(w.Stream(crilog.Stdout), "a\nb\n")
	fmt.Fprint(w.Stream(crilog.Stderr), "c\n")
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "the last 3 lines") {
		t.Errorf("got %v", err)
	}
}
