package manifest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/internal/manifest"
)

func samples(tb testing.TB) map[string][]byte {
	tb.Helper()
	paths, err := filepath.Glob("testdata/*.yaml")
	if err != nil || len(paths) == 0 {
		tb.Fatalf("no samples: %v", err)
	}
	contents := map[string][]byte{}
	for _, path := range paths {
		if contents[filepath.Base(path)], err = os.ReadFile(path); err != nil {
			tb.Fatal(err)
		}
	}
	return contents
}

// In a sample, each "#! " comment gives a problem of its line, in full.
func TestProblems(t *testing.T) {
	for name, content := range samples(t) {
		t.Run(name, func(t *testing.T) {
			var want, got []string
			for i, line := range strings.Split(string(content), "\n") {
				for _, expected := range strings.Split(line, "#! ")[1:] {
					want = append(want, fmt.Sprintf("%s:%d: %s", name, i+1, strings.TrimSpace(expected)))
				}
			}
			_, problems := manifest.Read(name, content, manifest.Options{Static: strings.HasPrefix(name, "static")})
			for _, p := range problems {
				p.Object = ""
				got = append(got, p.String())
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnErrorSpoilsOnlyItsDocument(t *testing.T) {
	content := "kind: [\n---\n" + edit("image:", "imgae:") + "---\n" + edit("name: web", "name: good")
	objects, problems := manifest.Read("f", []byte(content), manifest.Options{})
	if len(objects) != 1 || objects[0].Name != "good" || objects[0].Line != 23 {
		t.Errorf("got %v, want the pod on line 23", objects)
	}
	want := `f:12: error: Pod web: spec.containers[0].imgae: unknown field; did you mean "image"?`
	if len(problems) != 2 || problems[1].String() != want {
		t.Errorf("got %v, want a syntax error and %s", problems, want)
	}
}

func TestStaticPodSurvivesUnknownAndRepeatedFields(t *testing.T) {
	content := edit("stdin: true", "stdin: true\n    future: 1\n    args: [first, list]\n    args: [last]")
	objects, problems := manifest.Read("f", []byte(content), manifest.Options{Static: true})
	if len(objects) != 1 || problems.Count(manifest.Warning) != 2 {
		t.Fatalf("got %v and %v, want a pod and two warnings", objects, problems)
	}
	if diff := cmp.Diff([]string{"last"}, objects[0].Value.(*v1.Pod).Spec.Containers[1].Args); diff != "" {
		t.Error(diff)
	}
}

// FuzzRead holds that the reader never panics, and that a pod which it accepts is
// the same pod once it has been written out and read again.
func FuzzRead(f *testing.F) {
	for _, content := range spellings {
		f.Add([]byte(content), false)
	}
	for name, content := range samples(f) {
		f.Add(content, strings.HasPrefix(name, "static"))
	}
	f.Fuzz(func(t *testing.T, content []byte, static bool) {
		objects, problems := manifest.Read("f", content, manifest.Options{Static: static})
		for _, p := range problems {
			if p.File != "f" || p.Cause == "" {
				t.Errorf("a problem without a file or a cause: %#v", p)
			}
		}
		for _, object := range objects {
			pod, ok := object.Value.(*v1.Pod)
			if !ok {
				continue
			}
			saved, err := yaml.Marshal(pod)
			if err != nil {
				continue // The writer refuses some control characters.
			}
			again, problems := manifest.Read("f", saved, manifest.Options{Static: static})
			if len(again) != 1 || manifest.Fingerprint(again[0].Value.(*v1.Pod)) != manifest.Fingerprint(pod) {
				t.Errorf("saved and read again it is another pod: %v\n%s", problems, saved)
			}
		}
	})
}
