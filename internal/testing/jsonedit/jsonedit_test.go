package jsonedit_test

import (
	"testing"

	"github.com/keelet/keelet/internal/testing/jsonedit"
)

func TestEachKindOfEdit(t *testing.T) {
	const document = `{"a":[1,2],"b":"c"}`
	for edits, want := range map[string]string{
		"\x00\x00\x00":                     document,
		"\x00\x03\x00\x00":                 `{"a":[1,2],"b":null}`,
		"\x00\x01\x14\x00":                 `{"a":[2],"b":"c"}`,
		"\x00\x02\x17\x00":                 `{"a":[1,2,2],"b":"c"}`,
		"\x00\x03\x18\x01\x00\x00\x14\x00": `{"b":[1,2]}`,
	} {
		if got := jsonedit.Apply([]byte(document), []byte(edits)); string(got) != want {
			t.Errorf("%q gives %s, want %s", edits, got, want)
		}
	}
}
