package archtest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// group is a part of the tree, and the other parts that it may import. Its doc.go says
// the same in words.
type group struct {
	name string
	// paths also stand for all below them. A package is in the last group that has it.
	paths     []string
	mayImport []string
}

var groups = []group{
	{"base", []string{"internal/base"}, nil},
	{"contract", []string{"backend"}, nil},
	{"contract's tests", []string{"backend/backendtest"}, []string{"base", "contract"}},
	{"manifest", []string{"internal/manifest"}, []string{"base"}},
	{"core", []string{"internal/core"}, []string{"base", "contract", "manifest"}},
	{"sys", []string{"internal/sys"}, []string{"base", "contract"}},
	{"backends", []string{"internal/backends", "backend/host", "backend/hollow"}, []string{"base", "contract", "sys"}},
	{"drivers", []string{"internal/drivers"}, []string{"base", "contract", "core", "sys"}},
	{"agent", []string{"internal/agent"}, []string{"base", "contract", "manifest", "core"}},
	{"kube", []string{"internal/kube"}, []string{"base", "contract", "core", "agent"}},
	{"serve", []string{"internal/serve"}, []string{"base", "contract", "manifest", "core", "agent"}},
	{"config", []string{"internal/config"}, []string{"base", "contract", "manifest", "core", "sys", "agent", "kube", "serve"}},
	{"app", []string{"internal/app"}, belowApp},
	{"library", []string{".", "standalone"}, append([]string{"app"}, belowApp...)},
	{"commands", []string{"internal/app/cli", "internal/app/fleet", "cmd"}, append([]string{"backends", "app", "library"}, belowApp...)},
	{"testing", []string{"internal/testing"}, append([]string{"backends", "app", "library", "commands"}, belowApp...)},
}

var belowApp = []string{"base", "contract", "manifest", "core", "sys", "drivers", "agent", "kube", "serve", "config"}

func groupOf(pkg string) (group, bool) {
	for _, g := range slices.Backward(groups) {
		if under(pkg, g.paths) {
			return g, true
		}
	}
	return group{}, false
}

func TestGroupsImportOnlyWhatIsBelowThem(t *testing.T) {
	imports := importsOf(t)
	members := map[string]int{}
	for name, imported := range imports {
		from, ok := groupOf(name)
		if !ok {
			t.Errorf("%s is in no group", name)
			continue
		}
		members[from.name]++
		for _, next := range imported {
			if _, ours := imports[next]; !ours {
				continue
			}
			if to, _ := groupOf(next); to.name != from.name && !slices.Contains(from.mayImport, to.name) {
				t.Errorf("%s imports %s, but the group %s may import only %v", name, next, from.name, from.mayImport)
			}
		}
	}
	for _, g := range groups {
		if members[g.name] == 0 {
			t.Errorf("the group %s has no package", g.name)
		}
	}
}

func TestEachGroupSaysWhatBelongsInIt(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(root, "internal"))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(root, "internal", entry.Name(), "doc.go")); err != nil {
			t.Error(err)
		}
	}
}
