package yaml

import (
	"testing"
)

func entriesOf(n *Node) int {
	count := len(n.Items) + len(n.Members)
	for _, item := range n.Items {
		count += entriesOf(item)
	}
	for _, m := range n.Members {
		count += entriesOf(m.Value)
	}
	return count
}

func TestEntriesAreCountedAsTheParserSeesThem(t *testing.T) {
	for _, source := range []string{
		"a: [1, 2]\nb:\n- c: d\n  e: f\n- - g\n  - h\n",
		`{"a":[1,2],"b":"x,y\",[","c":{"d":"'"}}`,
		"a: |\n  x: [1, 2\n\n  - 'y\nb: [1, 2]\n",
		"- a: >-\n    x, y\n  b: [1, 2]\n- |\n  c: d\n- e\n",
		"a: it goes on\n  'and on, [and\n  - on\nb: [1, 2]\n",
		"a:\n  on a line of its own\n  \"and on\nb: [1, 2]\n",
		"a: 'it''s, [\n  x: y'\nb: \"\\\\\" # c: [d, '\nc: x#y\n# e: f\n",
		"a: [it's, b c\n  'd, \"e,f\", g:h, {i: j}] \nk: l\n",
		"&x !!str a: &y [1, 2]\n'b c': !!str 'd: e'\nf: http://g\n",
		"%YAML 1.1\n---\na: b\n...\n--- [1, 2]\n--- text\n---\nc: d\n",
		"a: |\n  x\u2028b: [1, 2]\n",
	} {
		documents, errs := Parse([]byte(source))
		want := 0
		for _, document := range documents {
			want += entriesOf(document)
		}
		if got := countEntries(source); got != want || len(errs) > 0 {
			t.Errorf("%q: counted %d, want %d; %d errors", source, got, want, len(errs))
		}
	}
}
