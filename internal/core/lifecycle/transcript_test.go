package lifecycle_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var rewrite = flag.Bool("rewrite", false, "replace the output in each transcript with what now happens")

// TestTranscripts plays each script in testdata, whose README gives the language, and
// compares what happens with what the file says.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if *rewrite {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("%s (-file +now):\n%s", file, diff)
			}
		})
	}
}

// play returns a script with the output of each command below it.
func play(t *testing.T, script string) string {
	s := newHarness(t)
	lines := strings.Split(strings.TrimRight(script, "\n"), "\n")
	for i := 0; i < len(lines); i++ {
		if strings.HasPrefix(lines[i], "  ") {
			continue
		}
		s.out.WriteString(lines[i] + "\n")
		command, ok := strings.CutPrefix(lines[i], "> ")
		if !ok {
			continue
		}
		var body string
		for i+1 < len(lines) && strings.HasPrefix(lines[i+1], "| ") {
			i++
			s.out.WriteString(lines[i] + "\n")
			body += lines[i][2:] + "\n"
		}
		command, s.quiet = strings.CutPrefix(command, "quietly ")
		s.run(strings.Fields(command), body)
		s.runUntilIdle()
	}
	return s.out.String()
}
