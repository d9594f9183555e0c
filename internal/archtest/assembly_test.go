package archtest

import (
	"go/ast"
	"slices"
	"testing"
)

func TestEveryAgentComesFromTheAssembly(t *testing.T) {
	makers := map[string][]string{
		// A hand-back only stops pods, and must evict no other.
		"agent": {"internal/assembly", "internal/handback"},
		// A provider is given variables, but does its own pulls.
		"podenv": {"internal/assembly", "internal/handback", "internal/delegate"},
	}
	files, packages := sources(t)
	found := 0
	for name, parsed := range packages {
		for _, file := range parsed {
			for node := range ast.Preorder(file) {
				use, ok := node.(*ast.SelectorExpr)
				if !ok || use.Sel.Name != "New" {
					continue
				}
				if from, ok := use.X.(*ast.Ident); ok && slices.Contains(makers[from.Name], name) {
					found++
				} else if ok && makers[from.Name] != nil {
					t.Errorf("%s: %s.New outside package assembly makes a node without the usual protections", files.Position(use.Pos()), from.Name)
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no call at all")
	}
}
