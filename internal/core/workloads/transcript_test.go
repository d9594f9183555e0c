package workloads_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var rewrite = flag.Bool("rewrite", false, "replace the output in each transcript with what now happens")

// TestTranscripts plays each script in testdata, and compares what happens with what the file says.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			w := newWorld()
			for line := range strings.Lines(string(want)) {
				if command, ok := strings.CutPrefix(line, "> "); ok {
					w.run(strings.TrimSpace(command))
				} else if !strings.HasPrefix(line, "  ") {
					w.out.WriteString(line)
				}
			}
			if w.broken != "" {
				t.Fatalf("it breaks %s: %s\n%s", w.broken, w.why, &w.out)
			}
			if *rewrite {
				if err := os.WriteFile(file, []byte(w.out.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(w.out.String(), "\n")); diff != "" {
				t.Errorf("(-file +now):\n%s", diff)
			}
		})
	}
}
