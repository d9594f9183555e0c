// Package termtext makes text from pods and manifests safe to print: it stays
// text, and cannot move the cursor, set the title or pose as another line.
package termtext

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func unsafe(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == '\u2028' || r == '\u2029'
}

// Line returns text as one line. Control characters and invalid bytes are spelt
// as in Go.
func Line(text string) string { return escape(text, "") }

// isPlain is the quick test that most lines pass.
func isPlain(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

func escape(text, allowed string) string {
	if isPlain(text) {
		return text
	}
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || unsafe(r) && !strings.ContainsRune(allowed, r) {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Reset ends all colour.
const Reset = "\x1b[0m"

// Output is [Line] for a line of a program's output. It keeps tabs, and keeps or
// drops the program's colours. Of a line that redraws itself it keeps the end.
func Output(line string, colour bool) string {
	if isPlain(line) {
		return line
	}
	line = strings.TrimRight(line, "\r")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	var safe strings.Builder
	codes := colourCode.FindAllStringIndex(line, -1)
	done := 0
	for _, code := range codes {
		safe.WriteString(escape(line[done:code[0]], "\t"))
		if colour {
			safe.WriteString(line[code[0]:code[1]])
		}
		done = code[1]
	}
	safe.WriteString(escape(line[done:], "\t"))
	if colour && len(codes) > 0 {
		safe.WriteString(Reset)
	}
	return safe.String()
}

// JSON escapes, in encoded JSON, the characters that the format lets pass.
func JSON(encoded []byte) []byte {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r >= unicode.MaxASCII && unsafe(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	return safe
}

// maxLine is where a line that never ends is cut.
const maxLine = 64 << 10

type lineWriter struct {
	emit    func(string)
	partial []byte
}

// Lines returns a writer that calls emit with each line, less its end. Closing it
// emits an unfinished last line.
func Lines(emit func(line string)) io.WriteCloser { return &lineWriter{emit: emit} }

func (w *lineWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; rest = rest[1:] {
		if end := bytes.IndexByte(rest[:min(len(rest), max(0, maxLine-len(w.partial)))], '\n'); end >= 0 {
			w.partial, rest = append(w.partial, rest[:end]...), rest[end:]
		} else {
			fits := min(len(rest)-1, max(0, maxLine-len(w.partial)))
			w.partial, rest = append(w.partial, rest[:fits]...), rest[fits:]
		}
		b := rest[0]
		if b == '\n' || len(w.partial) >= maxLine && utf8.RuneStart(b) || len(w.partial) >= maxLine+utf8.UTFMax {
			w.flush()
		}
		if b != '\n' {
			w.partial = append(w.partial, b)
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	w.emit(string(w.partial))
	w.partial = w.partial[:0]
}

func (w *lineWriter) Close() error {
	if len(w.partial) > 0 {
		w.flush()
	}
	return nil
}
