package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/testing/transcript"
)

// The README in testdata gives the language.
func TestTranscripts(t *testing.T) { transcript.CompareFiles(t, play) }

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
