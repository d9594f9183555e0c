package crilog_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

// Lines come in pieces of any size, the two streams take turns, and either may end midway.
func TestTailCountsWholeLines(t *testing.T) {
	type line struct {
		stream int
		text   string
	}
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		var file strings.Builder
		// lines is in the order of their last pieces.
		var lines []*line
		var unfinished [2]*line
		for i := range random.IntN(25) {
			stream, whole := random.IntN(2), random.IntN(2) == 0
			text := fmt.Sprint(i, strings.Repeat("x", []int{0, 3, 16 << 10, random.IntN(40 << 10)}[random.IntN(4)]))
			fmt.Fprintf(&file, "2026-01-01T00:00:01Z %s %s %s\n", []string{"stdout", "stderr"}[stream], map[bool]string{true: "F", false: "P"}[whole], text)
			next := &line{stream, text}
			for j, earlier := range lines {
				if earlier == unfinished[stream] {
					next.text, lines = earlier.text+text, append(lines[:j], lines[j+1:]...)
					break
				}
			}
			lines, unfinished[stream] = append(lines, next), next
			if whole {
				next.text, unfinished[stream] = next.text+"\n", nil
			}
		}
		path := logFile(t, file.String())
		for n := range len(lines) + 2 {
			var got, want [2]strings.Builder
			for _, l := range lines[max(0, len(lines)-n):] {
				want[l.stream].WriteString(l.text)
			}
			must(t, crilog.Read(t.Context(), path, backend.LogOptions{TailLines: new(int64(n))}, nil, &got[0], &got[1]))
			if got[0].String() != want[0].String() || got[1].String() != want[1].String() {
				t.Fatalf("seed %d, %d lines: got %d and %d bytes, want %d and %d", seed, n, got[0].Len(), got[1].Len(), want[0].Len(), want[1].Len())
			}
		}
	}
}
