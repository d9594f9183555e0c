package files

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelet/keelet/internal/manifest"
)

func writeTree(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAKustomizationsInputsAreFound(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	writeTree(t, root, map[string]string{
		"overlay/kustomization.yaml": `
resources: [../base, absent.yaml]
components: [../component]
patches: [{path: patch.yaml}, {patch: "a\nb"}]
secretGenerator: [{name: unnamed.yaml, files: [key=.token], envs: [.env]}]
transformers: [plugin.yaml]`,
		"overlay/plugin.yaml":     "{kind: PatchTransformer, path: second.yaml, fieldSpecs: [{path: /}], transformers: [plugin.yaml]}",
		"base/kustomization.yml":  "resources: [web.yaml, ../overlay]",
		"component/Kustomization": "helmCharts: [{name: db, valuesFile: values.yaml}]",
		"component/charts/db/a":   "",
	})
	k := readKustomization(filepath.Join(root, "overlay"))
	var got []string
	for _, file := range k.files {
		if !slices.Contains(kustomizationNames, filepath.Base(file)) {
			got = append(got, strings.TrimPrefix(file, root+"/"))
		}
	}
	slices.Sort(got)
	want := []string{
		"base/web.yaml", "component/charts/db/a", "component/values.yaml", "overlay/.env", "overlay/.token",
		"overlay/absent.yaml", "overlay/patch.yaml", "overlay/plugin.yaml", "overlay/second.yaml",
	}
	if got = slices.Compact(got); !slices.Equal(got, want) || !k.hasCharts {
		t.Errorf("got %q, and charts: %v", got, k.hasCharts)
	}
}

// The program here is a script, so that this holds where neither kustomize nor helm is installed.
func TestABuildRunsOnlyAtAChangeAndAFailedOneKeepsTheObjects(t *testing.T) {
	for program, marker := range map[string]string{"kustomize": "kustomization.yaml", "kubectl": "kustomization.yaml", "helm": chartFile} {
		t.Run(program, func(t *testing.T) {
			root := t.TempDir()
			t.Setenv("PATH", filepath.Join(root, "bin"))
			t.Setenv("ROOT", root)
			writeTree(t, root, map[string]string{
				"bin/" + program: "#!/bin/sh\necho >>\"$ROOT/runs\"\n. \"$ROOT/app/input\"\n",
				"app/" + marker:  "resources: [input]",
			})
			loader := Loader{Paths: []string{filepath.Join(root, "app")}}
			expect := func(wantRuns int, wantObject, wantError string) {
				t.Helper()
				s := loader.Load()
				runs, _ := os.ReadFile(filepath.Join(root, "runs"))
				if program == "helm" {
					wantRuns++ // The first rendering is compared with a second.
				}
				if len(runs) != wantRuns || len(s.Objects) != 1 || s.Objects[0].Name != wantObject {
					t.Fatalf("after %d runs there are %v, with %v", len(runs), s.Objects, s.Problems)
				}
				failed := s.Problems.Count(manifest.Error) > 0
				if failed != (wantError != "") || failed && !strings.Contains(s.Problems[0].Cause, wantError) || failed != s.Incomplete(s.Objects[0].File) {
					t.Fatalf("got %v", s.Problems)
				}
			}
			input := func(text string) { writeTree(t, root, map[string]string{"app/input": text}) }
			prints := func(name string) string {
				return "echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}'\n"
			}

			input(prints("a"))
			expect(1, "a", "")
			input(prints("a"))
			expect(1, "a", "")
			input(prints("half") + "echo 'a warning' >&2; echo 'Error: the cause' >&2; exit 1")
			expect(2, "a", program+" failed: the cause")
			expect(2, "a", program+" failed: the cause")
			if err := os.Chtimes(filepath.Join(root, "app/input"), time.Time{}, time.Now().Add(time.Hour)); err != nil {
				t.Fatal(err)
			}
			expect(3, "a", program+" failed: the cause")
			input(prints("b"))
			expect(4, "b", "")
			if err := os.Remove(filepath.Join(root, "app", marker)); err != nil {
				t.Fatal(err)
			}
			expect(4, "b", marker+" has gone")
		})
	}
}

func TestAChartThatMakesValuesAtRandomIsWarnedOf(t *testing.T) {
	root := t.TempDir()
	t.Setenv("PATH", filepath.Join(root, "bin"))
	writeTree(t, root, map[string]string{
		"bin/helm": `#!/bin/sh
echo "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hidden$$}}"
echo "---
{apiVersion: v1, kind: ConfigMap, metadata: {name: same}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: named$$}}
---
{apiVersion: example.test/v1, kind: Skipped, metadata: {name: other$$}}"`,
		"app/" + chartFile: "",
	})
	problems := (&Loader{Paths: []string{filepath.Join(root, "app")}}).Load().Problems
	if len(problems) != 2 || problems[0].Object != "Secret db" || !strings.HasPrefix(problems[1].Object, "ConfigMap named") {
		t.Fatalf("got %v", problems)
	}
	if said := problems[0].String(); !strings.Contains(said, "warning") || !strings.Contains(said, "differs at each rendering") || strings.Contains(said, "hidden") {
		t.Error(said)
	}
}
