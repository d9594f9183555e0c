package lifecycle

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

func parseFile(t *testing.T, name string) *ast.File {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// declaredStates returns the names of the State constants, indexed by their values.
func declaredStates(t *testing.T) []string {
	t.Helper()
	var names []string
	ast.Inspect(parseFile(t, "state.go"), func(node ast.Node) bool {
		if spec, ok := node.(*ast.ValueSpec); ok && strings.HasPrefix(spec.Names[0].Name, "State") {
			names = append(names, spec.Names[0].Name)
		}
		return true
	})
	return names
}

func TestEveryStateIsInTheTable(t *testing.T) {
	names := declaredStates(t)
	if len(names) != len(stateTable) {
		t.Errorf("state.go declares %d states, and stateTable has %d", len(names), len(stateTable))
	}
	for value, name := range names {
		if got := State(value).String(); !strings.EqualFold("State"+got, name) {
			t.Errorf("stateTable calls %s %q", name, got)
		}
	}
}

func TestBecomeAcceptsOnlyListedTransitions(t *testing.T) {
	accepts := func(from, to State) (accepted bool) {
		p := &Pod{state: from}
		defer func() { accepted = recover() == nil && p.state == to }()
		p.become(to)
		return true
	}
	for from, entry := range stateTable {
		for to := range stateTable {
			if got, want := accepts(from, to), slices.Contains(entry.next, to); got != want {
				t.Errorf("from %v to %v: accepted is %v, want %v", from, to, got, want)
			}
		}
	}
}

func TestDiagramShowsTheTable(t *testing.T) {
	var want []string
	for from, entry := range stateTable {
		for _, to := range entry.next {
			want = append(want, from.String()+" -> "+to.String())
		}
	}
	var d diagram
	for line := range strings.Lines(parseFile(t, "doc.go").Doc.Text()) {
		if strings.HasPrefix(line, "\t") {
			d = append(d, []rune(line))
		}
	}
	got := d.arrows()
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the diagram in doc.go differs from stateTable (-table +diagram):\n%s", diff)
	}
}

// diagram is a drawing of words joined by arrows, as rows of characters.
type diagram [][]rune

// point is a place in a diagram, or a direction.
type point struct{ row, column int }

func (p point) plus(q point) point { return point{p.row + q.row, p.column + q.column} }
func (p point) reversed() point    { return point{-p.row, -p.column} }

var (
	up, down, left, right = point{-1, 0}, point{1, 0}, point{0, -1}, point{0, 1}

	arrowheads = map[rune]point{'▲': up, '▼': down, '◀': left, '▶': right}
	// lineEnds gives the directions in which each piece of a line goes on.
	lineEnds = map[rune][]point{
		'│': {up, down}, '─': {left, right},
		'┌': {down, right}, '┐': {down, left}, '└': {up, right}, '┘': {up, left},
		'├': {up, down, right}, '┤': {up, down, left},
	}
)

func (d diagram) at(p point) rune {
	if p.row < 0 || p.row >= len(d) || p.column < 0 || p.column >= len(d[p.row]) {
		return 0
	}
	return d[p.row][p.column]
}

// arrows returns "from -> to" for each arrow, by following it back from its head.
func (d diagram) arrows() []string {
	var arrows []string
	for row := range d {
		for column, char := range d[row] {
			direction, ok := arrowheads[char]
			if !ok {
				continue
			}
			head := point{row, column}
			for _, from := range d.origins(head, direction.reversed()) {
				arrows = append(arrows, from+" -> "+d.wordNextTo(head, direction))
			}
		}
	}
	return arrows
}

// origins follows a line from p, and returns the word at each end that has no arrowhead.
func (d diagram) origins(p, direction point) []string {
	next := p.plus(direction)
	if _, ok := arrowheads[d.at(next)]; ok {
		return nil
	}
	ends := lineEnds[d.at(next)]
	if !slices.Contains(ends, direction.reversed()) {
		return []string{d.wordNextTo(p, direction)}
	}
	var words []string
	for _, end := range ends {
		if end != direction.reversed() {
			words = append(words, d.origins(next, end)...)
		}
	}
	return words
}

// wordNextTo returns, in lower case, the first word from p in a direction.
func (d diagram) wordNextTo(p, direction point) string {
	p = p.plus(direction)
	for d.at(p) == ' ' {
		p = p.plus(direction)
	}
	for unicode.IsLetter(d.at(p.plus(left))) {
		p = p.plus(left)
	}
	var word []rune
	for ; unicode.IsLetter(d.at(p)); p = p.plus(right) {
		word = append(word, unicode.ToLower(d.at(p)))
	}
	return string(word)
}
