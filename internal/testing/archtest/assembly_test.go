package archtest

import (
	"go/ast"
	"slices"
	"testing"
)

func TestEveryAgentComesFromTheAssembly(t *testing.T) {
	makers := map[string][]string{
		// A hand-back only stops pods, and must evict no other.
		"agent": {"internal/app/assembly", "internal/app/handback"},
		// A provider is given variables, but does its own pulls.
		"podenv": {"internal/app/assembly", "internal/app/handback", "internal/app/providernode"},
	}
	files, packages := sources(t)
	found := map[[2]string]bool{}
	for name, parsed := range packages {
		for _, file := range parsed {
			for node := range ast.Preorder(file) {
				use, ok := node.(*ast.SelectorExpr)
				if !ok || use.Sel.Name != "New" {
					continue
				}
				if from, ok := use.X.(*ast.Ident); ok && slices.Contains(makers[from.Name], name) {
					found[[2]string{from.Name, name}] = true
				} else if ok && makers[from.Name] != nil {
					t.Errorf("%s: %s.New outside package assembly makes a node without the usual protections", files.Position(use.Pos()), from.Name)
				}
			}
		}
	}
	for made, names := range makers {
		for _, name := range names {
			if !found[[2]string{made, name}] {
				t.Errorf("%s is allowed to call %s.New, and does not", name, made)
			}
		}
	}
}
