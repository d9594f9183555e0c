package archtest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"
)

// A type assertion sees only the outermost backend, so it would miss what a wrapped one offers.
func TestOptionalInterfacesAreFoundWithAs(t *testing.T) {
	files, packages := sources(t)
	optional := optionalInterfaces(packages["backend"])
	if !slices.Contains(optional, "backend.Watcher") {
		t.Fatalf("found only the interfaces %v", optional)
	}
	for _, parsed := range packages {
		for _, file := range parsed {
			for _, node := range backendAssertions(file, optional) {
				t.Errorf("%s: use backend.As, which also looks inside a wrapped backend", files.Position(node.Pos()))
			}
		}
	}
}

func TestEachFormOfBackendAssertionIsFound(t *testing.T) {
	for statement, want := range map[string]int{
		"_, _ = b.(backend.Watcher)":                     1,
		"switch b.(type) { case nil, backend.Watcher: }": 1,
		"_, _ = pod.Backend.(interface{ Other() })":      1,
		`_, _ = c.Backends[""].(io.Closer)`:              1,
		"_, _ = backend.As[backend.Watcher](b)":          0,
		"_, _ = w.(backend.LossWriter)":                  0,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() { "+statement+" }", parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(backendAssertions(file, []string{"backend.Watcher"})); got != want {
			t.Errorf("%s: found %d assertions, want %d", statement, got, want)
		}
	}
}

// optionalInterfaces names the contract's interfaces but LossWriter, which is a writer's.
func optionalInterfaces(contract []*ast.File) (names []string) {
	for _, file := range contract {
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok || spec.Name.Name == "Backend" || spec.Name.Name == "LossWriter" {
				continue
			}
			if _, ok := spec.Type.(*ast.InterfaceType); ok {
				names = append(names, "backend."+spec.Name.Name)
			}
		}
	}
	return names
}

// backendAssertions returns the type assertions and switch cases that name an optional
// interface, and every assertion on a value whose name says that it is a backend.
func backendAssertions(file *ast.File, optional []string) (found []ast.Node) {
	isOptional := func(e ast.Expr) bool { return e != nil && slices.Contains(optional, types.ExprString(e)) }
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.TypeAssertExpr:
			operand := strings.ToLower(types.ExprString(node.X))
			if isOptional(node.Type) || strings.HasSuffix(operand, "backend") || strings.Contains(operand, "backends[") {
				found = append(found, node)
			}
		case *ast.CaseClause:
			if slices.ContainsFunc(node.List, isOptional) {
				found = append(found, node)
			}
		}
	}
	return found
}
