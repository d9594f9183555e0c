package config

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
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
	l, fields, upstream := newLoader(), 0, map[string]bool{}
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
			_, optional := field.Type.(*ast.StarExpr)
			if s := l.find(func(known string) bool { return known == name }); s != nil {
				checkZero(t, s, optional)
			}
			upstream[name] = true
			fields++
		}
	}
	if fields < 100 {
		t.Errorf("found only %d fields", fields)
	}
	for _, s := range l.settings {
		if name, _, _ := strings.Cut(s.field, "."); name != "" && upstream[name] == (s.tag.Get("own") != "") {
			t.Errorf("%s must have the tag own if the kubelet lacks it, and only then", s.field)
		}
	}
}

// checkZero holds the tags to the kubelet's type, in which a pointer tells zero from unset.
func checkZero(t *testing.T, s *setting, optional bool) {
	t.Helper()
	// The kubelet refuses a zero in these, so keelet may take it for the default.
	refused := []string{
		"containerLogMaxFiles", "containerLogMaxWorkers", "containerLogMonitorInterval", "cpuCFSQuotaPeriod", "maxParallelImagePulls",
		"memoryThrottlingFactor", "userNamespaces",
	}
	kept := s.keepsZero() || s.value.Kind() == reflect.Bool && s.tag.Get("default") != ""
	if kept != optional && !slices.Contains(refused, s.field) {
		t.Errorf("%s is a pointer in the kubelet: %t; it has zero:\"kept\", or is a bool with a default: %t", s.field, optional, kept)
	}
}
