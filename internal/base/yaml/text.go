package yaml

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	byteOrderMark = "\ufeff"
	replacement   = "\ufffd"
	notText       = "this is not UTF-8, nor UTF-16 with a byte order mark: save the file as UTF-8"
)

// DecodeText returns content as UTF-8 with Unix line ends. The content must be UTF-8,
// unless it starts with the byte order mark of UTF-16.
func DecodeText(content []byte) (string, *SyntaxError) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return "", &SyntaxError{Cause: notText}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	// Files that were joined with cat have a mark at the start of each.
	text = strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	// The decoder puts U+FFFD where UTF-16 is damaged, which would change a value in silence.
	damaged := strings.Contains(text, replacement) && !bytes.Contains(content, []byte(replacement))
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", &SyntaxError{number, notText}
		}
		if damaged && strings.Contains(line, replacement) {
			return "", &SyntaxError{number, "the UTF-16 text has a broken character: correct it, and save the file as UTF-8"}
		}
	}
	return text, nil
}
