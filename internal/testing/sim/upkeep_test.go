package sim

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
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

func TestGuaranteesPageIsCurrent(t *testing.T) {
	page := read(t, filepath.Join(root, "docs/guarantees.md"))
	names := func(pattern, text string) (all []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, match[1])
		}
		return all
	}
	for _, check := range names(`Check = "(.+)"`, read(t, "checks.go")) {
		if !strings.Contains(page, "| `"+check+"` |") {
			t.Errorf("the page does not explain the check %s", check)
		}
	}
	var tests strings.Builder
	for _, path := range append(glob(t, "test/e2e/*_test.go"), glob(t, "internal/*/*/*_test.go")...) {
		tests.WriteString(read(t, path))
	}
	for _, name := range names("`(Test\\w+)`", page) {
		if !strings.Contains(tests.String(), "func "+name+"(") {
			t.Errorf("the page names %s, and there is no such test", name)
		}
	}
	for _, name := range names("`((?:thread|case|report|pod|node|fault)-[a-z0-9-]+)`", page) {
		if _, err := os.Stat(filepath.Join(root, "internal/core/lifecycle/testdata", name+".txt")); err != nil {
			t.Errorf("the page names a transcript that is not there: %v", err)
		}
	}
}
