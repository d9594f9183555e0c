//go:build linux

package crilog

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/backend"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func testRotator(t *testing.T, reopen func(path string) error) (*Rotator, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "0.log")
	check(t, os.WriteFile(path, nil, 0o644))
	r := NewRotator(RotatorConfig{
		MaxSize: 10, MaxFiles: 3, Interval: time.Millisecond, Log: slog.New(slog.DiscardHandler),
		Reopen: func(context.Context, string) error { return reopen(path) },
	})
	r.Track("id", func() string { return path })
	return r, path
}

func TestAQuietLogIsWatchedAndNotMeasured(t *testing.T) {
	r, path := testRotator(t, nil)
	var quiet quietLogs
	defer quiet.close()
	equal(t, "busy while empty", r.measureAll(t.Context(), &quiet), false)

	check(t, os.WriteFile(path, []byte("line"), 0o644))
	quiet.remove((<-quiet.events).Name)
	equal(t, "busy after a write", r.measureAll(t.Context(), &quiet), true)
	equal(t, "busy a round later", r.measureAll(t.Context(), &quiet), false)

	r.Drop("id")
	r.measureAll(t.Context(), &quiet)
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
	running.Go(func() { r.Run(t.Context()) })

	check(t, os.WriteFile(path, []byte(strings.Repeat("x", 10)), 0o644))
	<-reopened
	rotated, _ := filepath.Glob(path + ".*")
	equal(t, "rotations", len(rotated), 1)

	check(t, os.Remove(path))
	<-reopened
	_, err := os.Stat(path)
	check(t, err)
}

func TestTheLogOfAVanishedContainerIsDropped(t *testing.T) {
	r, path := testRotator(t, func(string) error { return backend.ErrAbsent })
	check(t, os.Remove(path))
	r.measureAll(t.Context(), &quietLogs{})
	equal(t, "logs", len(r.tracked()), 0)
}

func TestALogThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served, dir := make(chan struct{}), t.TempDir()
		var hung, sound atomic.Int32
		reopen := func(_ context.Context, id string) error {
			if id == "sound" {
				sound.Add(1)
				return nil
			}
			hung.Add(1)
			<-served
			return nil
		}
		r := NewRotator(RotatorConfig{Interval: time.Second, Reopen: reopen, Log: slog.New(slog.DiscardHandler)})
		// Each is missing, and so is reopened in every round.
		for _, id := range []string{"hung", "sound"} {
			r.Track(id, func() string { return dir + "/" + id })
		}
		for range 3 {
			r.measureAll(t.Context(), &quietLogs{})
		}
		equal(t, "reopenings", [2]int32{hung.Load(), sound.Load()}, [2]int32{1, 3})
		close(served)
	})
}
