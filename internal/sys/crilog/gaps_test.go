package crilog_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

// stalling is a reader of a log that runs stall at its first write, and marks gaps.
type stalling struct {
	strings.Builder
	stall func()
}

func (s *stalling) Write(p []byte) (int, error) {
	if stall := s.stall; stall != nil {
		s.stall = nil
		stall()
	}
	return s.Builder.Write(p)
}

func (s *stalling) Lost(lines int64) { fmt.Fprintf(&s.Builder, "(%d lost)\n", lines) }

func (s *stalling) follow(t *testing.T, path string, opts backend.LogOptions) string {
	exited := make(chan struct{})
	close(exited)
	opts.Follow = true
	must(t, crilog.Read(t.Context(), path, opts, exited, s, s))
	return strings.ReplaceAll(s.String(), "\n", " ")
}

// rotating returns a log that keeps three files of one write each.
func rotating(t *testing.T) (path string, write func(from, to int)) {
	path = logFile(t, "")
	w, err := crilog.NewWriter(path, 1, 3)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return path, func(from, to int) {
		for i := from; i <= to; i++ {
			_, err := io.WriteString(w.Stream(crilog.Stdout), fmt.Sprintf("%da\n%[1]db\n", i))
			must(t, err)
		}
		must(t, crilog.Compress(path))
	}
}

func TestAStalledFollowerIsToldHowManyLinesItLost(t *testing.T) {
	for last, want := range map[int]string{
		3: "1a 1b 2a 2b 3a 3b ",
		4: "1a 1b 2a 2b 3a 3b 4a 4b ", // Its own file has gone, and nothing else.
		9: "1a 1b (10 lost) 7a 7b 8a 8b 9a 9b ",
	} {
		path, write := rotating(t)
		write(1, 1)
		reader := stalling{stall: func() { write(2, last) }}
		if got := reader.follow(t, path, backend.LogOptions{}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALateReaderIsToldHowManyLinesItLost(t *testing.T) {
	path, write := rotating(t)
	write(1, 5)
	for want, opts := range map[string]backend.LogOptions{
		"(4 lost) 3a 3b 4a 4b 5a 5b ": {Rotated: true},
		"(8 lost) 5a 5b ":             {},
		"5a 5b ":                      {TailLines: new(int64(2))},
	} {
		if got := new(stalling).follow(t, path, opts); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAGapInARuntimesLogIsReportedWithoutACount(t *testing.T) {
	record := func(i int) string { return fmt.Sprintf("2026-01-01T00:00:0%dZ stdout F %[1]d\n", i) }
	path := logFile(t, record(1))
	reader := stalling{stall: func() {
		for i := 2; i <= 5; i++ {
			must(t, crilog.Rotate(path, 2, func() error { return os.WriteFile(path, []byte(record(i)), 0o600) }))
		}
	}}
	if got, want := reader.follow(t, path, backend.LogOptions{}), "1 (0 lost) 4 5 "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
