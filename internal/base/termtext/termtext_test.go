package termtext_test

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/base/termtext"
)

func TestTextStaysText(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{termtext.Line("naïve 😀 \"quoted\""), "naïve 😀 \"quoted\""},
		{termtext.Line("a\nb\tc\x1b[2J\x7f"), `a\nb\tc\x1b[2J\x7f`},
		{termtext.Line("\u009b31m \x9b \u202egnp.exe"), `\u009b31m \x9b \u202egnp.exe`},
		{termtext.Output("\x1b[31mred\tcell\x1b]0;title\a\r", false), "red\tcell" + `\x1b]0;title\a`},
		{termtext.Output("\x1b[31mred\x1b[2J", true), "\x1b[31mred" + `\x1b[2J` + termtext.Reset},
		{termtext.Output("10%\r50%\r100%", true), "100%"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	const text = "é\x1b\x7f\u009b\u202e"
	encoded, err := json.Marshal(text)
	if err != nil {
		t.Fatal(err)
	}
	safe := termtext.JSON(encoded)
	var back string
	if err := json.Unmarshal(safe, &back); err != nil || back != text || string(safe) != `"é\u001b\u007f\u009b\u202e"` {
		t.Errorf("got %s, which means %q (%v)", safe, back, err)
	}
}

func TestLines(t *testing.T) {
	var got []string
	w := termtext.Lines(func(line string) { got = append(got, line) })
	long := strings.Repeat("x", 64<<10-1) + "é"
	for _, part := range []string{"one\ntw", "o\n\n", long, "rest"} {
		_, _ = io.WriteString(w, part)
	}
	if err := w.Close(); err != nil || !slices.Equal(got, []string{"one", "two", "", long, "rest"}) {
		t.Errorf("got %.20q, %v", got, err)
	}
}

func TestYAMLKeepsItsMeaning(t *testing.T) {
	for _, text := range []string{"a\u202eb", "a\tb\n", "two\nlines \u2066x\n", "\u2028\u2029\u0085\u009b\x7f\x1b", "\\u202e \\x01 \x01\u200f", strings.Repeat("long \u202e ", 40)} {
		encoded, err := json.Marshal(map[string]string{text: text})
		if err != nil {
			t.Fatal(err)
		}
		safe, err := termtext.YAML(encoded)
		var back map[string]string
		if err != nil || yaml.Unmarshal(safe, &back) != nil || back[text] != text {
			t.Errorf("%q became %s, which means %q (%v)", text, safe, back, err)
		}
		if joined := strings.ReplaceAll(string(safe), "\n", ""); termtext.Line(joined) != joined {
			t.Errorf("%q is not safe", safe)
		}
	}
}
