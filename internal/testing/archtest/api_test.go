package archtest

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var recordAPI = flag.Bool("record", false, "add what is new in the public API to its record")

const apiRecord = "testdata/api.txt"

// public are the packages whose API is a promise.
var public = []string{".", "backend", "backend/backendtest", "provider"}

// TestPublicAPI holds the API to its record, which has a line for each thing that a
// user can rely on. An incompatible change is one that takes a line away.
func TestPublicAPI(t *testing.T) {
	var present []string
	for _, dir := range public {
		paths, _ := filepath.Glob(filepath.Join(root, dir, "*.go"))
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				present = append(present, promises(t, path, nil)...)
			}
		}
	}
	text, err := os.ReadFile(apiRecord)
	if err != nil {
		t.Fatal(err)
	}
	recorded := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" })
	for _, line := range lacking(present, recorded) {
		t.Errorf("this would break users, who were promised:\n%s", line)
	}
	added := lacking(recorded, present)
	if *recordAPI {
		recorded = slices.Sorted(slices.Values(append(recorded, added...)))
		if err := os.WriteFile(apiRecord, []byte(strings.Join(recorded, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("if this is meant to stay for good, run go test ./internal/testing/archtest -record:\n%s", strings.Join(added, "\n"))
	}
}

func TestIncompatibleChangesAreTold(t *testing.T) {
	const before = `package p
		const C Kind = "c"
		type S struct{ A int; hidden int }
		type I interface{ M(name string) error }
		func (s S) Get(a, b int) *S
		func F(each func(n int))`
	for edit, breaks := range map[[2]string]bool{
		{`"c"`, `"d"`}:                    true,
		{"A int", "A int64"}:              true,
		{"A int;", ""}:                    true,
		{"error }", "error; N() }"}:       true,
		{"(s S)", "(s *S)"}:               true,
		{"a, b int", "a int"}:             true,
		{"func F", "func f"}:              true,
		{"A int", "A, B int"}:             false,
		{"hidden int", "hidden string"}:   false,
		{"name string", "renamed string"}: false,
		{"n int", "renamed int"}:          false,
	} {
		lost := lacking(promises(t, "", strings.Replace(before, edit[0], edit[1], 1)), promises(t, "", before))
		if len(lost) > 0 != breaks {
			t.Errorf("changing %q to %q loses %q", edit[0], edit[1], lost)
		}
	}
}

func lacking(have, want []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool { return slices.Contains(have, line) })
}

// promises lists what a file exports. It reads only syntax, so that the module
// provider need not be compiled. The source is as for [parser.ParseFile].
func promises(t *testing.T, path string, source any) (lines []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, dropParameterNames)
	add := func(name string, words ...string) {
		if !slices.ContainsFunc(strings.Split(name, "."), func(part string) bool { return !ast.IsExported(part) }) {
			lines = append(lines, file.Name.Name+"."+name+" "+strings.Join(words, " "))
		}
	}
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil {
				add(decl.Name.Name, types.ExprString(decl.Type))
				continue
			}
			receiver := types.ExprString(decl.Recv.List[0].Type)
			add(strings.TrimPrefix(receiver, "*")+"."+decl.Name.Name, "method of", receiver, types.ExprString(decl.Type))
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				describeSpec(decl.Tok, spec, add)
			}
		}
	}
	return lines
}

func describeSpec(kind token.Token, spec ast.Spec, add func(name string, words ...string)) {
	switch spec := spec.(type) {
	case *ast.ValueSpec:
		for i, name := range spec.Names {
			words := []string{kind.String()}
			if spec.Type != nil {
				words = append(words, types.ExprString(spec.Type))
			}
			if i < len(spec.Values) {
				words = append(words, "=", types.ExprString(spec.Values[i]))
			}
			add(name.Name, words...)
		}
	case *ast.TypeSpec:
		structure, ok := spec.Type.(*ast.StructType)
		if !ok {
			// An interface is one line, since a further method breaks those who implement it.
			add(spec.Name.Name, "type", types.ExprString(spec.Type))
			return
		}
		add(spec.Name.Name, "type struct")
		for _, field := range structure.Fields.List {
			text := types.ExprString(field.Type)
			for _, name := range field.Names {
				add(spec.Name.Name+"."+name.Name, "field", text)
			}
			if field.Names == nil {
				add(spec.Name.Name, "embeds", text)
			}
		}
	}
}

func dropParameterNames(node ast.Node) bool {
	if signature, ok := node.(*ast.FuncType); ok {
		for _, list := range []*ast.FieldList{signature.Params, signature.Results} {
			if list == nil {
				continue
			}
			var unnamed []*ast.Field
			for _, field := range list.List {
				unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(len(field.Names), 1))...)
			}
			list.List = unnamed
		}
	}
	return true
}
