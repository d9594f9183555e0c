package release

import (
	"bytes"
	"flag"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const (
	module   = "github.com/keelet/keelet"
	checkout = "../.."
)

var record = flag.Bool("record", false, "write testdata from the released commit, which the checkout must have")

// documented is a package whose API is a promise.
type documented struct {
	dir string
	// only is nil if all that the release exported is promised.
	only []string
}

var promised = []documented{
	{dir: "."},
	{dir: "backend"},
	{dir: "backend/backendtest"},
	{dir: "provider"},
	// The release said that these two may change, but its manual and examples used these names.
	{dir: "backend/hollow", only: []string{"New", "Options"}},
	{dir: "backend/host", only: []string{"Supervise"}},
}

func (d documented) importPath() string { return path.Join(module, d.dir) }

// baseline is the file that has the package's types as they were released, in the
// compiler's export format. It is kept in the checkout because a shallow clone lacks the commit.
func (d documented) baseline(t *testing.T) string {
	t.Helper()
	return filepath.Join("testdata", releasedCommit(t)[:7], path.Base(d.importPath())+".export")
}

func releasedCommit(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("commit")
	must(t, err)
	return strings.TrimSpace(string(text))
}

func TestAPIIsCompatibleWithTheRelease(t *testing.T) {
	if *record {
		writeBaselines(t)
	}
	for _, d := range promised {
		for _, change := range d.breaks(d.released(t), d.load(t, checkout)) {
			t.Errorf("%s: %s", d.importPath(), change)
		}
	}
}

// A baseline that was empty, or a promised name that it lacked, would let every change pass.
func TestRemovingAPackagesNamesIsABreak(t *testing.T) {
	for _, d := range promised {
		released := d.released(t)
		breaks := d.breaks(released, types.NewPackage(released.Path(), released.Name()))
		if len(breaks) < max(1, len(d.only)) {
			t.Errorf("%s: only %q would be missed", d.importPath(), breaks)
		}
	}
}

// breaks returns the changes that could stop a user's program from compiling.
func (d documented) breaks(released, present *types.Package) (messages []string) {
	for _, change := range apidiff.Changes(released, present).Changes {
		name, _, _ := strings.Cut(change.Message, ":")
		if !change.Compatible && (d.only == nil || slices.Contains(d.only, name)) {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

func (d documented) released(t *testing.T) *types.Package {
	t.Helper()
	data, err := os.ReadFile(d.baseline(t))
	must(t, err)
	released, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, d.importPath())
	must(t, err)
	return released
}

// load returns the package's types in a source tree. They come from the build cache.
func (d documented) load(t *testing.T, tree string) *types.Package {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Mode: packages.NeedName | packages.NeedTypes, Dir: filepath.Join(tree, d.dir)}, ".")
	must(t, err)
	if len(loaded) != 1 || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("%s does not compile", d.importPath())
	}
	return loaded[0].Types
}

func writeBaselines(t *testing.T) {
	t.Helper()
	tree := t.TempDir()
	run(t, checkout, nil, "sh", "-c", `git archive "$0" | tar -x -C "$1"`, releasedCommit(t), tree)
	must(t, os.RemoveAll("testdata"))
	for _, d := range promised {
		// Without a file set the data has no positions, and so no paths of this machine.
		var data bytes.Buffer
		must(t, gcexportdata.Write(&data, nil, d.load(t, tree)))
		must(t, os.MkdirAll(filepath.Dir(d.baseline(t)), 0o755))
		must(t, os.WriteFile(d.baseline(t), data.Bytes(), 0o644))
	}
}

// run returns the standard output of a command that must succeed.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
