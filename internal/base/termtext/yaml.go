package termtext

import (
	"crypto/rand"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelet/keelet/internal/base/yaml"
)

// YAML converts JSON, as encoding/json writes it, to YAML in which every character
// that is unsafe for a terminal is escaped.
func YAML(encoded []byte) ([]byte, error) {
	// The library prints some of those as they are. So each gives way to a marker that
	// starts with a control character, which puts its string in double quotes.
	token := rand.Text()[:8]
	marked := make([]byte, 0, len(encoded))
	for i := 0; i < len(encoded); {
		r, size := nextRune(encoded[i:])
		if r == '\t' || r >= unicode.MaxASCII && unsafe(r) {
			marked = fmt.Appendf(marked, `\u0001%s%04X`, token, r)
		} else {
			marked = append(marked, encoded[i:i+size]...)
		}
		i += size
	}
	text, err := yaml.FromJSON(marked)
	marker := `\x01` + token
	return []byte(strings.NewReplacer(marker+"0009", `\t`, marker, `\u`).Replace(string(text))), err
}

// nextRune decodes the first character of JSON. Of an escape that is neither \t nor \uXXXX
// it returns the backslash, and the size of the whole.
func nextRune(encoded []byte) (r rune, size int) {
	if encoded[0] != '\\' || len(encoded) < 2 {
		return utf8.DecodeRune(encoded)
	}
	if encoded[1] == 't' {
		return '\t', 2
	}
	if _, err := fmt.Sscanf(string(encoded[:min(len(encoded), 6)]), `\u%04x`, &r); err == nil {
		return r, 6
	}
	return '\\', 2
}
