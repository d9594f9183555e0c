package yaml_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	kubectl "sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/base/yaml"
)

// scalars are those whose type differs between versions of YAML, or that look like another type.
var scalars = strings.Fields(`yes No y N on OFF true True tRUE ~ null Null 0 -0 +1 0644 0o644 089 0x1F 0b11 1_000 _1 1.5 .5 5. 1e3 1E-2
	9223372036854775807 1.2.3 12:30 1:20:30 2026-01-02 2026-01-02T03:04:05Z 500m 1Gi = a#b é`)

func TestValuesAreTypedAsByKubectl(t *testing.T) {
	for _, scalar := range scalars {
		source := []byte("plain: " + scalar + "\nquoted: '" + scalar + "'\nnested: [{a: &a [], b: *a, c: {}}]\n")
		want, err := kubectl.YAMLToJSON(source)
		if err != nil {
			t.Fatal(err)
		}
		documents, err := yaml.Documents(source)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := json.Marshal(documents[0]); err != nil || string(got) != string(want) {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func TestOutputIsLaidOutAsByKubectl(t *testing.T) {
	const pod = `{"kind": "Pod", "spec": {"priority": 9007199254740993, "hostPID": true, "os": null, "overhead": {},
		"containers": [{"name": "a", "args": ["80", "", "two\nlines\n", "a: b", "yes"], "env": []}]}}`
	want, err := kubectl.JSONToYAML([]byte(pod))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := yaml.FromJSON([]byte(pod)); err != nil || string(got) != string(want) {
		t.Errorf("%v\n%s", err, cmp.Diff(string(want), string(got)))
	}
}

func TestStringsOfTheOutputAreReadBackAsStrings(t *testing.T) {
	for _, text := range append(scalars, "<<", "\tindented\nlines", " a\nb", "a \nb", "\n", "---", "- a", "# a", strings.Repeat("long ", 40)) {
		want := map[string]any{"value": text}
		encoded, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		output, err := yaml.FromJSON(encoded)
		if err != nil {
			t.Fatal(err)
		}
		var ours, theirs map[string]any
		if err := yaml.Unmarshal(output, &ours); err != nil || !cmp.Equal(ours, want) {
			t.Errorf("keelet reads %q as %#v (%v)", output, ours, err)
		}
		if err := kubectl.Unmarshal(output, &theirs); err != nil || !cmp.Equal(theirs, want) {
			t.Errorf("kubectl reads %q as %#v (%v)", output, theirs, err)
		}
	}
}

func TestUnmarshalIsStrict(t *testing.T) {
	for source, want := range map[string]string{
		"items: [{name: a, other: b}]":   `unknown field "other"`,
		"items:\n- name: a\n  name: b\n": `line 3: key "name" already set`,
		"items: [{name: 1}]":             "cannot unmarshal number",
		"# nothing\n---\n":               "empty",
		"items: []\n---\n\titems: []\n":  "line 3: invalid YAML",
	} {
		var into struct{ Items []struct{ Name string } }
		if err := yaml.Unmarshal([]byte(source), &into); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}
