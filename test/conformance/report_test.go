package conformance

import (
	"io"
	"slices"
	"strings"
	"testing"
)

func TestCheckResults(t *testing.T) {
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
		if err := checkResults(io.Discard, results, []string{c.required}, selected); (err == nil) != c.ok {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestBatchesMerge(t *testing.T) {
	first := []result{{spec: "a", state: "failed"}, {spec: "b", state: "skipped"}}
	second := []result{{spec: "a", state: "skipped"}, {spec: "b", state: "passed"}}
	want := []result{{spec: "a", state: "failed"}, {spec: "b", state: "passed"}}
	if got := merge(merge(nil, first), second); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASpecThatOnlyTheKubeletPassesFailsTheComparison(t *testing.T) {
	selected, err := newSelection("all", ".", "")
	if err != nil {
		t.Fatal(err)
	}
	better := []result{{spec: "a", state: "passed"}, {spec: "b", state: "passed"}, {spec: "c", state: "failed"}}
	worse := []result{{spec: "a", state: "passed"}, {spec: "b", state: "timedout"}, {spec: "c", state: "failed"}}
	var out strings.Builder
	if err := sideBySide(&out, better, worse, selected); err != nil || !strings.Contains(out.String(), "both: 1. Only by keelet: 1. Only by the kubelet: 0. By neither: 1.") {
		t.Errorf("got %v and %s", err, &out)
	}
	if sideBySide(io.Discard, worse, better, selected) == nil {
		t.Error("keelet may fail what the kubelet passes")
	}
}
