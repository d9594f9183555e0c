package termtext_test

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/base/yaml"
)

// FuzzText holds that no form of a text has a control character, and that JSON and YAML keep its meaning.
func FuzzText(f *testing.F) {
	f.Add("a\x1b[31mred\x1b[0m\r\x1b]0;title\a\t\u202e\u0085\xff\n second: line\\u001b")
	f.Fuzz(func(t *testing.T, text string) {
		requireSafe := func(form, got, allowed string) {
			isControl := func(r rune) bool {
				return (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(allowed, r)
			}
			if !utf8.ValidString(got) || strings.ContainsFunc(got, isControl) {
				t.Errorf("%s of %q is %q", form, text, got)
			}
		}
		requireSafe("Line", termtext.Line(text), "")
		requireSafe("Output", termtext.Output(text, false), "\t")

		var want, fromJSON, fromYAML map[string]string
		encoded, _ := json.Marshal(map[string]string{"key": text, text: "value"})
		asYAML, err := termtext.YAML(encoded)
		requireSafe("JSON", string(termtext.JSON(encoded)), "")
		requireSafe("YAML", string(asYAML), "\n")
		err = errors.Join(err, json.Unmarshal(encoded, &want), json.Unmarshal(termtext.JSON(encoded), &fromJSON), yaml.Unmarshal(asYAML, &fromYAML))
		if err != nil || !maps.Equal(fromJSON, want) || !maps.Equal(fromYAML, want) {
			t.Errorf("%q is read back as %q from JSON, and as %q from the YAML %q: %v", want, fromJSON, fromYAML, asYAML, err)
		}
	})
}
