package doctest

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fencedCode  = regexp.MustCompile("(?ms)^```.*?^```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	inlineLink  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\p{L}\p{N} _-]`)
)

// ignored are the directories that hold build output or git's own files.
var ignored = []string{".git", "bin", "dist"}

func TestLinksResolve(t *testing.T) {
	checked, broken := checkLinks(t, os.DirFS("../../.."))
	if checked == 0 {
		t.Fatal("found no link")
	}
	for _, problem := range broken {
		t.Error(problem)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	_, got := checkLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("# Top\n[a](docs/a.md#the-nodes-logs) [b](docs/b.md) [c](docs/a.md#comment) [d](https://example.com)")},
		"docs/a.md": {Data: []byte("## The node's `logs`\n```\n# comment\n[e](e.md)\n```\n`f[0](g)` [h](../README.md#top) [i](#top)")},
	})
	want := []string{
		"README.md: docs/b.md: no such file",
		"README.md: docs/a.md#comment: no such heading",
		"docs/a.md: #top: no such heading",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// checkLinks follows each relative link in the Markdown files of tree.
func checkLinks(t *testing.T, tree fs.FS) (checked int, broken []string) {
	t.Helper()
	pages := readPages(t, tree)
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		for _, match := range inlineLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(pages[name], ""), -1) {
			link := match[1]
			if strings.Contains(link, "://") {
				continue
			}
			checked++
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(tree, target); err != nil {
				broken = append(broken, fmt.Sprintf("%s: %s: no such file", name, link))
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				broken = append(broken, fmt.Sprintf("%s: %s: no such heading", name, link))
			}
		}
	}
	return checked, broken
}

// readPages returns the text of each Markdown file, without its fenced code.
func readPages(t *testing.T, tree fs.FS) map[string]string {
	t.Helper()
	pages := map[string]string{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains(ignored, name) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".md" {
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		pages[name] = fencedCode.ReplaceAllString(string(text), "")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		text := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(text, " ", "-"))
	}
	return all
}
