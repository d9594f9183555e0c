//go:build linux

package cri

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
)

func testRotator(t *testing.T, reopen func(path string) error) (*rotator, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "0.log")
	check(t, os.WriteFile(path, nil, 0o644))
	opts := Options{LogMaxSize: 10, LogMaxFiles: 3, Log: slog.New(slog.DiscardHandler)}
	r := newRotator(opts, time.Millisecond, func(context.Context, string) error { return reopen(path) })
	r.track("id", func() string { return path })
	return r, path
}

func TestAQuietLogIsWatchedAndNotMeasured(t *testing.T) {
	r, path := testRotator(t, nil)
	var quiet quietLogs
	defer quiet.close()
	equal(t, "busy while empty", r.round(t.Context(), &quiet), false)

	check(t, os.WriteFile(path, []byte("line"), 0o644))
	quiet.remove((<-quiet.events).Name)
	equal(t, "busy after a write", r.round(t.Context(), &quiet), true)
	equal(t, "busy a round later", r.round(t.Context(), &quiet), false)

	r.drop("id")
	r.round(t.Context(), &quiet)
	equal(t, "watches after the exit", len(quiet.watched), 0)
}

func TestAFullOrMissingLogIsReopened(t *testing.T) {
	reopened := make(chan struct{}, 1)
	r, path := testRotator(t, func(path string) error {
		defer func() { reopened <- struct{}{} }()
		return os.WriteFile(path, nil, 0o644)
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { r.run(t.Context()) })

	check(t, os.WriteFile(path, []byte(strings.Repeat("x", 10)), 0o644))
	<-reopened
	rotated, _ := filepath.Glob(path + ".*")
	equal(t, "rotations", len(rotated), 1)

	check(t, os.Remove(path))
	<-reopened
	equal(t, "the log is back", exists(path), true)
}

func TestTheLogOfAVanishedContainerIsDropped(t *testing.T) {
	r, path := testRotator(t, func(string) error { return backend.ErrAbsent })
	check(t, os.Remove(path))
	r.round(t.Context(), &quietLogs{})
	equal(t, "logs", len(r.tracked()), 0)
}
