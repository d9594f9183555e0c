package archtest

import (
	"go/ast"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// processWide is what ends the program, or uses what all of it shares.
var processWide = map[string][]string{
	"os":         {"Exit", "Setenv", "Unsetenv", "Chdir", "Stdout", "Stderr", "Args"},
	"log":        {"Fatal", "Fatalf", "Fatalln", "Print", "Printf", "Println", "SetOutput"},
	"slog":       {"Default", "SetDefault", "Debug", "Info", "Warn", "Error"},
	"klog":       {"Fatal", "Fatalf", "Exit", "Exitf", "SetLogger", "SetSlogLogger", "SetOutput", "InitFlags"},
	"prometheus": {"DefaultRegisterer", "DefaultGatherer", "Register", "MustRegister"},
	"http":       {"DefaultServeMux", "Handle", "HandleFunc"},
	"flag":       {"CommandLine", "Parse"},
	"debug":      {"SetGCPercent", "SetMemoryLimit"},
}

func TestLibraryLeavesTheProcessToItsCaller(t *testing.T) {
	files, packages := sources(t)
	// Package delegate is all that the module provider adds from this one.
	linked := []string{".", "internal/app/providernode"}
	for i := 0; i < len(linked); i++ {
		if len(packages[linked[i]]) == 0 {
			t.Fatalf("found no source of %s", linked[i])
		}
		for _, file := range packages[linked[i]] {
			for _, spec := range file.Imports {
				path, _ := strconv.Unquote(spec.Path.Value)
				if name, ours := strings.CutPrefix(path, module); ours && !slices.Contains(linked, name) {
					linked = append(linked, name)
				}
			}
			for node := range ast.Preorder(file) {
				if use, ok := node.(*ast.SelectorExpr); ok {
					if from, ok := use.X.(*ast.Ident); ok && slices.Contains(processWide[from.Name], use.Sel.Name) {
						t.Errorf("%s: the library uses %s.%s, which belongs to the program", files.Position(use.Pos()), from.Name, use.Sel.Name)
					}
				}
			}
		}
	}
	if !slices.Contains(linked, "internal/core/lifecycle") {
		t.Errorf("found only the packages %v", linked)
	}
}
