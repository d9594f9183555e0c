package archtest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	module = "github.com/keelet/keelet/"
	root   = "../../.."
)

// pure are the packages that decide. The simulator replays them from a seed.
var pure = []string{"internal/core", "internal/base/backoff", "internal/base/podspec", "internal/base/quantity"}

// rule forbids packages to import others that their group would allow. A name also stands for all below it.
type rule struct {
	// from is nil for every package.
	from, except, banned []string
	// deep extends the rule to what the module's own packages import in turn.
	deep bool
	why  string
}

var rules = []rule{
	{
		from: pure, deep: true,
		banned: []string{"k8s.io/client-go", "k8s.io/cri-api", "google.golang.org/grpc"},
		why:    "the core knows no transport",
	},
	{
		from:   pure,
		banned: []string{"os", "io", "net", "syscall", "sync", "context", "log", "math/rand", "crypto/rand", "runtime", "unsafe"},
		why:    "the core has no I/O, lock or chance, so the same inputs give the same effects",
	},
	{
		from: []string{"internal/agent"}, deep: true,
		banned: []string{"k8s.io/client-go", "k8s.io/cri-api"},
		why:    "the engine serves a machine with no cluster, and a node with no CRI",
	},
	{
		from: []string{".", "internal/app/providernode"}, deep: true,
		banned: []string{"internal/sys/cgroup", "internal/sys/volume", "internal/app/cluster", "k8s.io/cri-api", "k8s.io/cri-client"},
		why:    "the library links no CRI or cgroup code",
	},
	{
		from: []string{"standalone"}, deep: true,
		banned: []string{"internal/sys/cgroup", "internal/sys/images", "internal/sys/runnet", "internal/backends", "internal/kube", "k8s.io/cri-api", "k8s.io/cri-client"},
		why:    "a run on the program's own backend links no other, and no API client",
	},
	{
		except: []string{"backend", "internal/backends", "internal/sys"},
		banned: []string{"internal/sys/cgroup", "internal/sys/crilog", "internal/sys/diskusage", "internal/sys/poddir", "internal/sys/process", "internal/sys/supervisor", "k8s.io/cri-api"},
		why:    "only a backend may assume that pods run on this machine",
	},
	{
		except: []string{"backend", "internal/backends", "internal/sys", "internal/drivers", "internal/app/standalone"},
		banned: []string{"internal/sys/volume"},
		why:    "only a backend or a driver puts volumes in place; `keelet run` needs the safe removal for its claims",
	},
	{
		except: []string{"internal/app/cli", "cmd", "internal/sys/supervisor", "internal/backends/oci/tasks", "internal/sys/rootless"},
		banned: []string{"os/signal"},
		why:    "signals belong to the program; a container's supervisor is one, and a command without root passes them on to itself",
	},
	{
		except: []string{"internal/base/yaml"},
		banned: []string{"go.yaml.in/yaml"},
		why:    "one package reads and writes YAML, so that every file has the same rules and limits",
	},
	{
		except: []string{"internal/testing"},
		banned: []string{"sigs.k8s.io/yaml", "k8s.io/apimachinery/pkg/util/yaml", "go.yaml.in/yaml/v2", "go.yaml.in/yaml/v3", "gopkg.in/yaml.v2", "gopkg.in/yaml.v3"},
		why:    "keelet's code uses one YAML library, through internal/base/yaml",
	},
	{
		except: []string{"provider"},
		banned: []string{"github.com/virtual-kubelet", "k8s.io/apiserver", "k8s.io/client-go/kubernetes", "k8s.io/client-go/informers", "github.com/google/cadvisor"},
		why:    "linked code is resident memory",
	},
}

func under(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return name == p || strings.HasPrefix(name, p+"/") })
}

// sources parses the module's packages without their tests, for every platform.
func sources(t *testing.T) (*token.FileSet, map[string][]*ast.File) {
	t.Helper()
	files, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		if d.IsDir() {
			if _, err := os.Stat(filepath.Join(path, "go.mod")); err == nil || d.Name() == "testdata" || strings.HasPrefix(d.Name(), ".") {
				return filepath.SkipDir
			}
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		name, _ := filepath.Rel(root, filepath.Dir(path))
		packages[name] = append(packages[name], file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files, packages
}

// A rule that names a package which has moved would match nothing, and pass.
func TestRulesNameOnlyPackagesThatExist(t *testing.T) {
	_, packages := sources(t)
	for _, r := range rules {
		for _, name := range slices.Concat(r.from, r.except, r.banned) {
			top, _, _ := strings.Cut(name, "/")
			if !slices.Contains([]string{".", "backend", "cmd", "internal", "standalone"}, top) {
				continue
			}
			if !slices.ContainsFunc(slices.Collect(maps.Keys(packages)), func(p string) bool { return under(p, []string{name}) }) {
				t.Errorf("there is no package %s, which is named by the rule that %s", name, r.why)
			}
		}
	}
}

// importsOf gives each package's imports, those of this module by their directory.
func importsOf(t *testing.T) map[string][]string {
	t.Helper()
	_, packages := sources(t)
	imports := map[string][]string{}
	for name, files := range packages {
		imports[name] = nil
		for _, file := range files {
			for _, spec := range file.Imports {
				path, _ := strconv.Unquote(spec.Path.Value)
				if path+"/" == module {
					path = "."
				}
				imports[name] = append(imports[name], strings.TrimPrefix(path, module))
			}
		}
	}
	return imports
}

func TestImportRules(t *testing.T) {
	imports := importsOf(t)
	for _, r := range rules {
		for name := range imports {
			if r.from != nil && !under(name, r.from) || under(name, r.except) {
				continue
			}
			seen := map[string]bool{}
			var visit func(chain []string)
			visit = func(chain []string) {
				for _, next := range imports[chain[len(chain)-1]] {
					if seen[next] {
						continue
					}
					seen[next] = true
					if under(next, r.banned) {
						t.Errorf("%s imports %s, but %s", strings.Join(chain, " → "), next, r.why)
					} else if r.deep {
						visit(append(slices.Clone(chain), next))
					}
				}
			}
			visit([]string{name})
		}
	}
}

func TestCoreIsPure(t *testing.T) {
	clock := []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"}
	files, packages := sources(t)
	for name, parsed := range packages {
		if !under(name, pure) {
			continue
		}
		for _, file := range parsed {
			ast.Inspect(file, func(node ast.Node) bool {
				switch n := node.(type) {
				case *ast.GoStmt, *ast.ChanType, *ast.SelectStmt:
					t.Errorf("%s: the core has no goroutine or channel", files.Position(n.Pos()))
				case *ast.SelectorExpr:
					if x, ok := n.X.(*ast.Ident); ok && (x.Name == "time" || x.Name == "metav1") && slices.Contains(clock, n.Sel.Name) {
						t.Errorf("%s: the core reads no clock; time is an input", files.Position(n.Pos()))
					}
				}
				return true
			})
		}
	}
}

func TestModuleCanBeInstalled(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	for _, banned := range []string{"\nreplace", "k8s.io/kubernetes "} {
		if strings.Contains(string(text), banned) {
			t.Errorf("go.mod has %q, which breaks `go install` and every importer", banned)
		}
	}
}
