package yaml_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/keelet/keelet/internal/base/yaml"
)

func depthOf(n *yaml.Node) (depth int) {
	for _, item := range n.Items {
		depth = max(depth, 1+depthOf(item))
	}
	for _, m := range n.Members {
		depth = max(depth, 1+depthOf(m.Value))
	}
	return depth
}

// FuzzParse holds that a document keeps to the limit of depth, and that it is the same value once it
// has been written as JSON, or as YAML, and read again.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"a: &x [1, 0x1f, 1e3, yes, ~, '1']\nb: *x\n<<: {c: 0o7}\n---\n? k\n: |\n  text\n", `{"a": [1.5, "\u00e9", null, true]} [2]`,
		"%YAML 1.1\n---\n- !!str 1\n- !!binary aGk=\n- 2001-01-01\n- .inf\n...\n", "\xff\xfea\x00:\x00 \x001\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		documents, errs := yaml.Parse(content)
		for _, err := range errs {
			if err.Cause == "" || err.Line < 0 || err.Line > len(content)+1 {
				t.Errorf("the error %#v has no cause, or no such line", err)
			}
		}
		for _, document := range documents {
			encoded, err := json.Marshal(document)
			if err != nil || depthOf(document) > yaml.MaxDepth+1 {
				t.Fatalf("a document of depth %d gives %v", depthOf(document), err)
			}
			if document.Shape != yaml.Mapping && document.Shape != yaml.List || len(encoded) > 1<<16 {
				continue
			}
			asYAML, err := yaml.FromJSON(encoded)
			if err != nil {
				t.Fatalf("%s cannot be written: %v", encoded, err)
			}
			for _, text := range [][]byte{encoded, asYAML} {
				again, errs := yaml.Parse(text)
				if len(again) != 1 || len(errs) > 0 {
					t.Fatalf("%q is read as %d documents, with %v", text, len(again), errs)
				}
				if !sameValue(t, document, again[0]) {
					t.Errorf("%s is another value once it is read from %q", encoded, text)
				}
			}
		}
	})
}

// sameValue compares numbers by their value, and not by their spelling.
func sameValue(t *testing.T, a, b *yaml.Node) bool {
	var values [2]any
	for i, n := range []*yaml.Node{a, b} {
		text, err := json.Marshal(n)
		if err != nil {
			t.Fatal(err)
		}
		if json.Unmarshal(text, &values[i]) != nil {
			return true // It has a number that no field can hold.
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}
