package manifest

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// decodeText returns content as UTF-8 with Unix line ends.
func decodeText(content []byte) (string, *syntaxError) {
	if order := utf16Order(content); order != nil {
		if len(content)%2 != 0 {
			return "", &syntaxError{cause: "the UTF-16 text ends in the middle of a character"}
		}
		units := make([]uint16, len(content)/2)
		for i := range units {
			units[i] = order.Uint16(content[2*i:])
		}
		content = []byte(string(utf16.Decode(units)))
	}
	// Files that were joined with cat have a mark at the start of each.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	text = strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", &syntaxError{number, "this is not UTF-8 or UTF-16 text: save the file as UTF-8"}
		}
	}
	return text, nil
}

// utf16Order returns nil unless the content is UTF-16. Without a byte order mark
// that shows in the first character, which in a manifest is ASCII.
func utf16Order(content []byte) binary.ByteOrder {
	switch {
	case len(content) < 2:
		return nil
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}), content[0] != 0 && content[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xfe, 0xff}), content[0] == 0 && content[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// Blank reports whether content is nothing but white space.
func Blank(content []byte) bool {
	text, err := decodeText(content)
	return err == nil && strings.TrimSpace(text) == ""
}

var typeField = regexp.MustCompile(`(?m)(^|[{,])\s*["']?(apiVersion|kind)["']?\s*:`)

// Resembles reports whether content seems meant as a manifest, valid or not.
func Resembles(content []byte) bool {
	// This is asked of growing logs, and is far quicker than the pattern.
	if utf16Order(content) == nil && !bytes.Contains(content, []byte("kind")) && !bytes.Contains(content, []byte("apiVersion")) {
		return false
	}
	if text, err := decodeText(content); err == nil {
		return typeField.MatchString(text)
	}
	return !bytes.Contains(content, []byte{0}) && typeField.Match(content)
}
