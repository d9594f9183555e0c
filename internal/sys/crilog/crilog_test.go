package crilog_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/sys/crilog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func logFile(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "0.log")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestReadOptions(t *testing.T) {
	path := logFile(t, `2026-01-01T00:00:01Z stdout F one
not a record
2026-01-01T00:00:02.5Z stdout P t
2026-01-01T00:00:03Z stderr F:more oops
2026-01-01T00:00:04Z stdout F wo
2026-01-01T01:00:05+01:00 stdout F `+`
2026-01-01T00:00:06Z stdout F torn`)
	for name, c := range map[string]struct {
		opts           backend.LogOptions
		stdout, stderr string
	}{
		"all":                    {backend.LogOptions{}, "one\ntwo\n\ntorn", "oops\n"},
		"since":                  {backend.LogOptions{Since: time.Date(2026, 1, 1, 0, 0, 4, 0, time.UTC)}, "wo\n\ntorn", ""},
		"tail":                   {backend.LogOptions{TailLines: new(int64(3))}, "two\n\n", "oops\n"},
		"tail of a split line":   {backend.LogOptions{TailLines: new(int64(2))}, "two\n\n", ""},
		"tail none":              {backend.LogOptions{TailLines: new(int64(0))}, "", ""},
		"tail more":              {backend.LogOptions{TailLines: new(int64(99))}, "one\ntwo\n\n", "oops\n"},
		"limit":                  {backend.LogOptions{LimitBytes: new(int64(7))}, "one\nt", "oo"},
		"a limit ends following": {backend.LogOptions{Follow: true, LimitBytes: new(int64(2))}, "on", ""},
		"timestamps": {
			backend.LogOptions{Timestamps: true, TailLines: new(int64(3))},
			"2026-01-01T00:00:02.500000000Z two\n2026-01-01T01:00:05.000000000+01:00 \n",
			"2026-01-01T00:00:03.000000000Z oops\n",
		},
	} {
		var stdout, stderr strings.Builder
		must(t, crilog.Read(t.Context(), path, c.opts, nil, &stdout, &stderr))
		if stdout.String() != c.stdout || stderr.String() != c.stderr {
			t.Errorf("%s: got %q and %q, want %q and %q", name, &stdout, &stderr, c.stdout, c.stderr)
		}
	}
}

func TestMissingLogIsAbsent(t *testing.T) {
	if _, err := crilog.Tail(t.Context(), filepath.Join(t.TempDir(), "0.log")); !errors.Is(err, backend.ErrAbsent) {
		t.Errorf("got %v", err)
	}
}

func TestTailIsBoundedByLinesAndBytes(t *testing.T) {
	for text, want := range map[string]int{"x": 160, strings.Repeat("x", 999): 2048} {
		got, err := crilog.Tail(t.Context(), logFile(t, strings.Repeat("2026-01-01T00:00:01Z stderr F "+text+"\n", 100)))
		if err != nil || len(got) != want || !strings.HasSuffix(got, text+"\n") {
			t.Errorf("got %d bytes, %v; want %d", len(got), err, want)
		}
	}
}

func FuzzOutputSurvivesTheLog(f *testing.F) {
	f.Add([]byte("a\n\r\n\nb"), 1)
	f.Add(bytes.Repeat([]byte("long"), 20000), 5000)
	f.Add(append(bytes.Repeat([]byte{0}, 16<<10), '\n'), 16<<10)
	f.Fuzz(func(t *testing.T, output []byte, chunk int) {
		path := logFile(t, "")
		w, err := crilog.NewWriter(path, 1<<30, 2)
		must(t, err)
		stream := w.Stream(crilog.Stdout)
		for rest := output; len(rest) > 0; {
			n, err := stream.Write(rest[:min(len(rest), max(1, chunk))])
			must(t, err)
			rest = rest[n:]
		}
		must(t, errors.Join(stream.Close(), w.Close()))
		var got bytes.Buffer
		must(t, crilog.Read(t.Context(), path, backend.LogOptions{}, nil, &got, nil))
		if !bytes.Equal(got.Bytes(), output) {
			t.Errorf("got %q, want %q", &got, output)
		}
	})
}

// startFollowing returns the followed output, which ends with Read's error.
func startFollowing(ctx context.Context, path string, exited <-chan struct{}) io.Reader {
	r, w := io.Pipe()
	go func() { w.CloseWithError(crilog.Read(ctx, path, backend.LogOptions{Follow: true}, exited, w, w)) }()
	return r
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestFollowLosesNothingAcrossRotations(t *testing.T) {
	path := logFile(t, "")
	w, err := crilog.NewWriter(path, 100, 1000)
	must(t, err)
	defer w.Close()
	stream, exited := w.Stream(crilog.Stdout), make(chan struct{})
	fmt.Fprintln(stream, "first")
	out := startFollowing(t.Context(), path, exited)
	expect(t, out, "first\n")

	// The follower stalls on the pipe while rotations pile up and are packed.
	var want strings.Builder
	for i := range 30 {
		fmt.Fprintln(io.MultiWriter(stream, &want), "stalled", i)
	}
	must(t, crilog.Compress(path))
	expect(t, out, want.String())

	want.Reset()
	go func() {
		defer close(exited)
		for i := range 300 {
			fmt.Fprintln(io.MultiWriter(stream, &want), "racing", i)
		}
	}()
	got, err := io.ReadAll(out)
	if err != nil || string(got) != want.String() {
		t.Errorf("got %q, %v; want %q", got, err, &want)
	}
}

func TestALogIsNeverAbsentWhileItRotates(t *testing.T) {
	for range 100 {
		path := logFile(t, "2026-01-01T00:00:01Z stdout F text\n")
		rotated := make(chan error, 1)
		go func() { rotated <- crilog.Rotate(path, 2, func() error { return nil }) }()
		for len(rotated) == 0 {
			_, err := crilog.Tail(t.Context(), path)
			must(t, err)
		}
		must(t, <-rotated)
	}
}

func TestFollowWaitsForTheRestOfARecordAndEndsWithItsContext(t *testing.T) {
	path := logFile(t, "2026-01-01T00:00:01Z stdout F one\n2026-01-01T00:00:01Z std")
	ctx, cancel := context.WithCancel(t.Context())
	out := startFollowing(ctx, path, nil)
	expect(t, out, "one\n")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer file.Close()
	fmt.Fprintln(file, "out F two")
	expect(t, out, "two\n")
	cancel()
	if _, err := io.ReadAll(out); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRotationKeepsTheNewestFiles(t *testing.T) {
	path := logFile(t, "")
	w, err := crilog.NewWriter(path, 1, 3)
	must(t, err)
	for i := range 9 {
		fmt.Fprintln(w.Stream(crilog.Stdout), i)
	}
	must(t, w.Close())
	names, _ := filepath.Glob(path + "*")
	var got string
	for _, name := range names {
		text, err := crilog.Tail(t.Context(), name)
		must(t, err)
		got += text
	}
	if want := "8\n6\n7\n"; got != want {
		t.Errorf("got %q in %v, want %q", got, names, want)
	}
	must(t, errors.Join(crilog.Compress(path), crilog.Remove(path)))
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestRotationInProgressHidesNothingAndAFailedOneIsUndone(t *testing.T) {
	path := logFile(t, "2026-01-01T00:00:01Z stdout F kept\n")
	check := func() {
		if got, err := crilog.Tail(t.Context(), path); got != "kept\n" {
			t.Errorf("got %q, %v", got, err)
		}
	}
	refused := errors.New("container is not running")
	if err := crilog.Rotate(path, 5, func() error { check(); return refused }); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	check()
	if names, _ := filepath.Glob(path + "*"); len(names) != 1 || names[0] != path {
		t.Errorf("files: %v", names)
	}
}
