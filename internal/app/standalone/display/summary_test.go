package display

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func twelve() (entries []entry) {
	for i := range 12 {
		entries = append(entries, entry{name: fmt.Sprint("service-", i), count: "1/1", state: "Ready", style: good})
	}
	entries[0].urls = []string{"http://127.0.0.1:30080"}
	entries[11].count, entries[11].state, entries[11].style = "0/1", "Failed", bad
	return entries
}

func plainText(lines [][]span) (texts []string) {
	for _, line := range lines {
		var text strings.Builder
		for _, s := range line {
			text.WriteString(s.text)
		}
		texts = append(texts, strings.TrimRight(text.String(), " ─"))
	}
	return texts
}

func TestTwelveWorkloadsFitAnOrdinaryTerminal(t *testing.T) {
	want := []string{
		"── 11 of 12 ready · 1 failing",
		"service-1  1/1 Ready    service-2  1/1 Ready    service-3  1/1 Ready",
		"service-4  1/1 Ready    service-5  1/1 Ready    service-6  1/1 Ready",
		"service-7  1/1 Ready    service-8  1/1 Ready    service-9  1/1 Ready",
		"service-10 1/1 Ready    service-11 0/1 Failed",
		"service-0  1/1 Ready    http://127.0.0.1:30080",
	}
	if diff := cmp.Diff(want, plainText(layOut(twelve(), 79, 8))); diff != "" {
		t.Error(diff)
	}
}

func TestASmallTerminalKeepsFailuresAndWholeURLs(t *testing.T) {
	want := []string{
		"── 11 of 12 ready · 1 failing · 10 not shown",
		"service-11 0/1 Failed",
		"service-0  1/1 Ready",
		"  http://127.0.0.1:30080",
	}
	if diff := cmp.Diff(want, plainText(layOut(twelve(), 30, 4))); diff != "" {
		t.Error(diff)
	}
	for width := -1; width < 100; width++ {
		for room := range 15 {
			if lines := layOut(twelve(), width, room); len(lines) > room {
				t.Fatalf("%d lines in a room of %d, at %d columns", len(lines), room, width)
			}
		}
	}
}

func TestAReaderThatFallsBehindTheHistoryIsTold(t *testing.T) {
	var h history
	for i := range historySize / 4 {
		h.add(fmt.Appendf(nil, "line %08d\n", i))
	}
	lines, end, _ := h.since(0)
	notice, rest, _ := strings.Cut(string(lines), "\n")
	if !strings.Contains(notice, "missing") || !strings.HasPrefix(rest, "line ") || len(rest) > 2*historySize {
		t.Errorf("got %q, and %d bytes that begin with %.20q", notice, len(rest), rest)
	}
	h.add([]byte("next\n"))
	if lines, _, _ := h.since(end); string(lines) != "next\n" {
		t.Errorf("got %.40q", lines)
	}
}
