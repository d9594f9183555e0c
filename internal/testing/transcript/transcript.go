// Package transcript tests a state machine by scripts of commands: files that also hold what each
// command brings about, and random schedules that are shrunk to such a file when they fail.
package transcript

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var rewrite = flag.Bool("rewrite", false, "replace the output in each transcript with what now happens")

// CompareFiles plays each testdata/*.txt, and compares the transcript that results with the file.
func CompareFiles(t *testing.T, play func(t *testing.T, script string) string) {
	t.Helper()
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
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("%s (-file +now):\n%s", file, diff)
			}
		})
	}
}

// Log is what has happened in a model. Commands begin with "> ", and what they bring about is indented.
type Log struct {
	Out strings.Builder
	// Broken is the first check that has failed, and Why says how.
	Broken, Why string
}

// Require notes the first check that fails.
func (l *Log) Require(holds bool, check, format string, args ...any) {
	if !holds && l.Broken == "" {
		l.Broken, l.Why = check, fmt.Sprintf(format, args...)
	}
}

// Play gives a script's commands to run, which writes to the log, and returns the transcript.
func (l *Log) Play(t *testing.T, script string, run func(command string)) string {
	t.Helper()
	for line := range strings.Lines(script) {
		if command, ok := strings.CutPrefix(line, "> "); ok {
			run(strings.TrimSpace(command))
		} else if !strings.HasPrefix(line, "  ") {
			l.Out.WriteString(line)
		}
	}
	if l.Broken != "" {
		t.Fatalf("it breaks %s: %s\n%s", l.Broken, l.Why, &l.Out)
	}
	return l.Out.String()
}

// UntilBroken returns a function that gives commands to run, as long as no check has failed.
func (l *Log) UntilBroken(run func(command string)) func(commands ...string) {
	return func(commands ...string) {
		for _, command := range commands {
			if l.Broken == "" {
				run(command)
			}
		}
	}
}
