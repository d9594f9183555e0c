package spool_test

import (
	"bufio"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/keelet/keelet/internal/app/standalone/spool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var padding = strings.Repeat("x", 1000)

// reader checks that numbered lines come in order, and that each gap was reported.
type reader struct {
	*bufio.Scanner
	next, missing int
}

func (r *reader) readUpTo(t *testing.T, end int) {
	t.Helper()
	for r.next < end && r.Scan() {
		var n int
		if _, err := fmt.Sscanf(r.Text(), "keelet: %d lines are missing", &n); err == nil {
			r.next, r.missing = r.next+n, r.missing+n
		} else if r.Text() == fmt.Sprint(r.next, " ", padding) {
			r.next++
		} else {
			t.Fatalf("got %.20q, want line %d", r.Text(), r.next)
		}
	}
}

func open(t *testing.T, options spool.Options) (s *spool.Spool, r *reader, write func(lines int) (total int)) {
	from, to := io.Pipe()
	s = spool.New(to, options)
	t.Cleanup(func() { s.Close(); from.Close() })
	total := 0
	return s, &reader{Scanner: bufio.NewScanner(from)}, func(lines int) int {
		for range lines {
			s.WriteBulk(fmt.Appendln(nil, total, padding))
			total++
		}
		return total
	}
}

func TestEachLineIsWrittenOrCounted(t *testing.T) {
	for name, c := range map[string]struct {
		options spool.Options
		loses   bool
	}{
		"room for all":     {spool.Options{Dir: t.TempDir(), FileSize: 16 << 20}, false},
		"a small file":     {spool.Options{Dir: t.TempDir(), FileSize: 3 << 20}, true},
		"no file":          {spool.Options{}, true},
		"an unusable disk": {spool.Options{Dir: filepath.Join(t.TempDir(), "absent"), FileSize: 16 << 20}, true},
	} {
		t.Run(name, func(t *testing.T) {
			s, r, write := open(t, c.options)
			// The reader stays behind, so the queue goes round its file.
			for range 5 {
				r.readUpTo(t, write(8000)-4000)
			}
			total := write(0)
			r.readUpTo(t, total)
			<-s.Flushed()
			if r.next != total || r.missing > 0 != c.loses || s.Close() != 0 {
				t.Errorf("of %d lines, %d are accounted for and %d missing", total, r.next, r.missing)
			}
		})
	}
}

func TestASkippedBacklogIsCounted(t *testing.T) {
	s, r, write := open(t, spool.Options{Dir: t.TempDir(), FileSize: 16 << 20})
	write(8000)
	s.Skip()
	r.readUpTo(t, write(1))
	if r.next != 8001 || r.missing < 7000 {
		t.Errorf("%d lines are accounted for, and %d missing", r.next, r.missing)
	}
}

func TestClosingDoesNotWaitForTheReader(t *testing.T) {
	s, _, write := open(t, spool.Options{})
	if total, unwritten := write(8000), s.Close(); unwritten != total {
		t.Errorf("%d of %d lines count as unwritten", unwritten, total)
	}
}
