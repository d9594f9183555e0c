package crilog

import (
	"bytes"
	"io"
	"strconv"

	"github.com/keelet/keelet/backend"
)

// countPrefix starts a line that a [Writer] puts after each rotation and each failed
// write. It gives the number of lines that the container has written so far, so a reader
// can tell how many it has missed. It is not a record, and runtimes write none.
const countPrefix = "# lines before: "

func appendCount(text []byte, lines int64) []byte {
	return append(strconv.AppendInt(append(text, countPrefix...), lines, 10), '\n')
}

func parseCount(line []byte) (lines int64, ok bool) {
	digits, ok := bytes.CutPrefix(line, []byte(countPrefix))
	lines, err := strconv.ParseInt(string(bytes.TrimSpace(digits)), 10, 64)
	return lines, ok && err == nil
}

// gaps finds the output that a scanner has missed.
type gaps struct {
	// to is nil if no writer asks for gaps.
	to backend.LossWriter
	// lines counts those read so far. It is from the log's start only if exact is set.
	lines int64
	exact bool
	// suspected is set from a missing file until the next line.
	suspected bool
}

func lossWriterOf(writers ...io.Writer) backend.LossWriter {
	for _, w := range writers {
		if to, ok := w.(backend.LossWriter); ok {
			return to
		}
	}
	return nil
}

func (s *scanner) suspectGap() { s.gaps.suspected = true }

// noteLine takes in a line of the file, before it is printed.
func (s *scanner) noteLine(line []byte, record Record, isRecord bool) {
	g := &s.gaps
	if isRecord {
		if g.suspected {
			s.reportGap(0)
		}
		if !record.Partial {
			g.lines++
		}
		return
	}
	before, isCount := parseCount(line)
	if !isCount {
		return
	}
	if g.exact && before > g.lines {
		s.reportGap(before - g.lines)
	} else if !g.exact && g.suspected {
		s.reportGap(0)
	}
	g.lines, g.exact, g.suspected = before, true, false
}

func (s *scanner) reportGap(lines int64) {
	s.gaps.suspected = false
	if s.gaps.to != nil {
		_ = s.out.Flush() // The error is kept for the next Flush.
		s.gaps.to.Lost(lines)
	}
}
