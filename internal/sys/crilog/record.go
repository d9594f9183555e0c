// Package crilog reads, writes and rotates container logs in the format of the
// Container Runtime Interface: one record a line, as in
//
//	2026-01-02T15:04:05.999999999Z stdout F text
//
// where the tag F ends a line of output and P says that it continues in the
// stream's next record.
package crilog

import (
	"bytes"
	"time"
)

// Stream names one of a container's two outputs.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// timeLayout has a fixed width, so that timestamped output lines up.
const timeLayout = "2006-01-02T15:04:05.000000000Z07:00"

// Record is one line of a log file.
type Record struct {
	Time   time.Time
	Stream Stream
	// Text has no newline.
	Text []byte
	// Partial is set if no newline followed the text.
	Partial bool
}

func (r Record) appendTo(line []byte) []byte {
	line = r.Time.UTC().AppendFormat(line, timeLayout)
	line = append(append(line, ' '), r.Stream...)
	if r.Partial {
		line = append(line, " P "...)
	} else {
		line = append(line, " F "...)
	}
	return append(append(line, r.Text...), '\n')
}

// parse reads one line. The record's text points into it.
func parse(line []byte) (r Record, ok bool) {
	space := []byte{' '}
	line, complete := bytes.CutSuffix(line, []byte{'\n'})
	stamp, rest, _ := bytes.Cut(line, space)
	stream, rest, _ := bytes.Cut(rest, space)
	tags, text, ok := bytes.Cut(rest, space)
	if !ok || r.Time.UnmarshalText(stamp) != nil {
		return r, false
	}
	switch Stream(stream) {
	case Stdout:
		r.Stream = Stdout
	case Stderr:
		r.Stream = Stderr
	default:
		return r, false
	}
	tag, _, _ := bytes.Cut(tags, []byte{':'})
	r.Text, r.Partial = text, string(tag) == "P" || !complete
	return r, true
}
