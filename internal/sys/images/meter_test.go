package images

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestFormatBytes(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 999: "999 B", 1000: "1.0 kB", 999_949: "999.9 kB", 999_951: "1.0 MB", 48_500_000_000: "48.5 GB", math.MaxInt64: "9.2 EB"} {
		if got := FormatBytes(n); got != want {
			t.Errorf("%d: got %q, want %q", n, got, want)
		}
	}
}

func TestMeter(t *testing.T) {
	step := func(state LayerState, done int64) Progress {
		return Progress{Layers: []LayerProgress{{"aaa", LayerPresent, 500, 500}, {"bbb", state, done, 4e6}}}
	}
	const erase = "\r\x1b[2A\x1b[J"
	for name, test := range map[string]struct {
		width func() int
		want  string
	}{
		"pipe": {nil, "  aaa  500 B, already here\n  bbb  3.0 MB of 4.0 MB\n  bbb  4.0 MB, done\n"},
		"terminal": {func() int { return 80 }, "  aaa  500 B, already here\n" +
			"  bbb  [#####---------------] 1.0 MB of 4.0 MB\n  1.0 MB of 4.0 MB, 1 of 2 layers\n" + erase +
			"  bbb  [###############-----] 3.0 MB of 4.0 MB\n  3.0 MB of 4.0 MB, 1 of 2 layers\n" + erase + "  bbb  4.0 MB, done\n"},
		"narrow terminal": {func() int { return 14 }, "  aaa  500 B, already here\n" +
			"  bbb  1.0 MB\n  1.0 MB of 4\n" + erase + "  bbb  3.0 MB\n  3.0 MB of 4\n" + erase + "  bbb  4.0 MB, done\n"},
	} {
		var out strings.Builder
		meter := Meter{Out: &out, Width: test.width}
		for range 2 { // An archive has one image after another.
			out.Reset()
			for i, p := range []Progress{step(LayerFetching, 1e6), step(LayerFetching, 3e6), step(LayerDone, 4e6)} {
				meter.show(p, time.Unix(int64(i), 0).Add(time.Duration(i)*plainInterval))
			}
			if out.String() != test.want {
				t.Errorf("%s: got %q, want %q", name, out.String(), test.want)
			}
		}
	}
}
