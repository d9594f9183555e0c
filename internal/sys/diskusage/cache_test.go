package diskusage

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelet/keelet/backend"
)

func TestResultsAreDroppedOnceNobodyAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counts := NewCache(0, slog.New(slog.DiscardHandler))
		counts.Read(t.Context(), t.Context(), []Set{{Pod: "old", Paths: []string{t.TempDir()}}}, backend.CachedCounts)
		if got := len(counts.byPod); got != 1 {
			t.Errorf("pods: got %d, want 1", got)
		}
		time.Sleep(unusedTTL + time.Second)
		counts.Read(t.Context(), t.Context(), nil, backend.CachedCounts)
		if got := len(counts.byPod); got != 0 {
			t.Errorf("pods later: got %d, want 0", got)
		}
	})
}

// BenchmarkReport gives the cost of a report for a pod with a large volume, as a multiple
// of that for a pod with an empty one.
func BenchmarkReport(b *testing.B) {
	counts := NewCache(time.Hour, slog.New(slog.DiscardHandler))
	empty, large := b.TempDir(), b.TempDir()
	for i := range 200_000 {
		if err := os.WriteFile(fmt.Sprint(large, "/", i), nil, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	report := func(dir string) time.Duration {
		began := time.Now()
		sets := []Set{{Name: dir, Kind: VolumeFiles, Paths: []string{dir}}}
		for !counts.Read(b.Context(), b.Context(), sets, backend.CachedCounts)[0].Complete {
			time.Sleep(time.Millisecond)
		}
		return time.Since(began)
	}
	report(empty)
	first := report(large)
	var forEmpty, forLarge time.Duration
	for b.Loop() {
		forEmpty, forLarge = forEmpty+report(empty), forLarge+report(large)
	}
	b.ReportMetric(float64(forLarge)/float64(forEmpty), "large/empty")
	b.ReportMetric(first.Seconds(), "s/count")
}
