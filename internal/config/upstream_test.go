package config

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// The type is read as source, because importing it would add modules to go.mod.
func TestEveryFieldOfTheKubeletsTypeIsKnown(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/kubelet").Output()
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(strings.TrimSpace(string(dir)), "config/v1beta1/types.go"), nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	l, fields := newLoader(), 0
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.TypeSpec)
		if !ok || spec.Name.Name != kind {
			continue
		}
		for _, field := range spec.Type.(*ast.StructType).Fields.List {
			name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
			if name != "" && l.find(func(known string) bool { return known == name || strings.HasPrefix(known, name+".") }) == nil {
				t.Errorf("%s is neither implemented nor listed as unimplemented", name)
			}
			fields++
		}
	}
	if fields < 100 {
		t.Errorf("found only %d fields", fields)
	}
}
