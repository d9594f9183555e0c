package crilog_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

// gapCounter is a [backend.LossWriter] that keeps the smallest gap.
type gapCounter struct {
	bytes.Buffer
	least int64
}

func (g *gapCounter) Lost(lines int64) { g.least = min(g.least, lines) }

// FuzzAnyLog holds, whatever a file has in it, that the options only select from its whole output.
// In the input, the bytes 1 to 5 stand for the starts of records and for a long text.
func FuzzAnyLog(f *testing.F) {
	f.Add("\x01one\n\x03tw\x05\n\x02err\n\x01o\n\x04unfinished", uint8(2), uint16(5))
	f.Add("# lines before: 7\n2026-01-01T00:00:01.5+02:00 stdout F:x text\nno record\n\n\x01\n# lines before: 9\n", uint8(1), uint16(0))
	expand := strings.NewReplacer(
		"\x01", "2026-01-01T00:00:01Z stdout F ", "\x02", "2026-01-01T00:00:01Z stderr F ",
		"\x03", "2026-01-01T00:00:01Z stdout P ", "\x04", "2026-01-01T00:00:01Z stderr P ", "\x05", strings.Repeat("x", 8<<10))
	path := logFile(f, "")
	f.Fuzz(func(t *testing.T, input string, lines uint8, limit uint16) {
		if strings.Count(input, "\x05") > 20 {
			return
		}
		content := expand.Replace(input)
		must(t, os.WriteFile(path, []byte(content), 0o600))
		read := func(opts backend.LogOptions) (streams [2]string) {
			var stdout, stderr gapCounter
			must(t, crilog.Read(t.Context(), path, opts, nil, &stdout, &stderr))
			if stdout.least < 0 {
				t.Errorf("a gap of %d lines is reported", stdout.least)
			}
			return [2]string{stdout.String(), stderr.String()}
		}
		whole, limited := read(backend.LogOptions{}), read(backend.LogOptions{LimitBytes: new(int64(limit))})
		size := len(whole[0]) + len(whole[1])
		if size > len(content) || len(limited[0])+len(limited[1]) != min(size, int(limit)) || !strings.HasPrefix(whole[0], limited[0]) || !strings.HasPrefix(whole[1], limited[1]) {
			t.Errorf("the first %d bytes of %q are given as %q", limit, whole, limited)
		}

		// A tail leaves out a record that is still being written.
		must(t, os.Truncate(path, int64(strings.LastIndex(content, "\n")+1)))
		whole, tail := read(backend.LogOptions{}), read(backend.LogOptions{TailLines: new(int64(lines))})
		count := func(streams [2]string) (n int) {
			for _, text := range streams {
				for range strings.Lines(text) {
					n++
				}
			}
			return n
		}
		// A line that has begun with no text yet counts, and shows nothing.
		if n, want := count(tail), min(int(lines), count(whole)); n > want || n < want-2 {
			t.Errorf("the last %d lines of %q are given as %q", lines, whole, tail)
		}
		for i := range tail {
			if before, ok := strings.CutSuffix(whole[i], tail[i]); !ok || tail[i] != "" && before != "" && !strings.HasSuffix(before, "\n") {
				t.Errorf("the last %d lines of %q are given as %q", lines, whole, tail)
			}
		}
	})
}
