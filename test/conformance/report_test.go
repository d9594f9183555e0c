package conformance

import (
	"io"
	"testing"
)

func TestJudge(t *testing.T) {
	results := []result{{spec: "a", state: "passed"}, {spec: "b", state: "failed"}, {spec: "c", state: "skipped"}}
	for _, c := range []struct {
		required, focus, skip string
		ok                    bool
	}{
		{"a", ".", "", true},
		{"b", ".", "", false},
		{"c", ".", "", false},
		{"b", "a", "", true},
		{"b", ".", "b", true},
		{"renamed", "a", "", false},
		{"a", "nothing", "", false},
	} {
		selected, err := newSelection("standard", c.focus, c.skip)
		if err != nil {
			t.Fatal(err)
		}
		if err := judge(io.Discard, results, []string{c.required}, selected); (err == nil) != c.ok {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
