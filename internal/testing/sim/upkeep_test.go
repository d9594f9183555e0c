package sim

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

// `make mutants` is slow and seldom run, so this says at once when a patch has rotted.
func TestMutantsStillApply(t *testing.T) {
	for _, path := range glob(t, "test/mutants/*.patch") {
		for _, section := range strings.Split(read(t, path), "\n--- a/")[1:] {
			file, _, _ := strings.Cut(section, "\n")
			source := read(t, filepath.Join(root, file))
			for _, hunk := range strings.Split(section, "\n@@ ")[1:] {
				if before := replacedText(hunk); strings.Count(source, before) != 1 {
					t.Errorf("%s must be refreshed: %s no longer has, exactly once:\n%s", filepath.Base(path), file, before)
				}
			}
		}
	}
}

func replacedText(hunk string) string {
	var text strings.Builder
	for _, line := range strings.Split(hunk, "\n")[1:] {
		if strings.HasPrefix(line, " ") || strings.HasPrefix(line, "-") {
			text.WriteString(line[1:] + "\n")
		}
	}
	return text.String()
}

func TestDocsListEveryCheck(t *testing.T) {
	names := func(pattern, text string) (all []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, match[1])
		}
		slices.Sort(all)
		return all
	}
	checks := names(`Check = "(.+)"`, read(t, "checks.go"))
	if len(checks) == 0 {
		t.Fatal("found no check in checks.go")
	}
	const page = "docs/develop/testing.md"
	listed := names("(?m)^\\| \\d+ \\| `(.+?)` \\|", read(t, filepath.Join(root, page)))
	if diff := cmp.Diff(checks, listed); diff != "" {
		t.Errorf("the table of checks in %s is out of date (-code +page):\n%s", page, diff)
	}
}
