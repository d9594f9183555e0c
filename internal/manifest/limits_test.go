package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/base/yaml"
)

func repeatf(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// costlyFiles are at or beyond the limits. Each comes with a part of its first problem.
func costlyFiles() map[string]struct{ content, problem string } {
	const skipped, pod = "apiVersion: a.b/v1\nkind: Other\n", "apiVersion: v1\nkind: Pod\n"
	const spec = "spec: {containers: [{name: c, image: i}]}\n"
	const named = pod + "metadata: {name: p}\n"
	return map[string]struct{ content, problem string }{
		"an ordinary file":    {repeatf(yaml.MaxEntries/20, "---\n"+pod+"metadata: {name: p%d}\n"+spec), ""},
		"a list at the limit": {skipped + "spec: [" + strings.Repeat("a,", yaml.MaxEntries-10) + "]", ""},
		"a list of 5 MB":      {skipped + "spec: [" + strings.Repeat("a,", 5<<19) + "]", "limit of 250000 fields"},
		"a block of 5 MB":     {skipped + "spec:\n" + strings.Repeat("- a\n", 5<<18), "limit of 250000 fields"},
		"JSON of 5 MB":        {"[" + strings.Repeat("1,", 5<<19) + "1]", "limit of 250000 fields"},
		"text of 5 MB":        {skipped + "spec: |\n" + strings.Repeat(" - [a,\n", 5<<17), ""},
		"comments":            {skipped + strings.Repeat("#\n", 5<<19), ""},
		"empty documents":     {strings.Repeat("---\n", 5<<18), "limit of 20000 documents"},
		"a stream of JSON":    {"{}" + strings.Repeat(" 1", 5<<19), "limit of 20000 documents"},
		"a long key":          {pod + "metadata:\n  name: p\n  labels:\n    ? " + strings.Repeat("a.", 400_000) + "\n    : b\n" + spec, "limit of 1024 bytes"},
		"many long keys":      {pod + "metadata:\n  name: p\n  labels:\n" + repeatf(5000, "    "+strings.Repeat("a.", 500)+"%d: b\n") + spec, "is invalid"},
		"a long name":         {pod + "metadata: {name: " + strings.Repeat("a", 5<<20) + "}\n" + repeatf(100, "f%d: 1\n"), "is invalid"},
		"unknown fields":      {named + repeatf(yaml.MaxEntries-10, "field%d: 1\n"), "unknown field"},
		"mounts": {named + "spec:\n  volumes:\n" + repeatf(MaxItems, "  - {name: v%d}\n") + "  containers:\n" +
			repeatf(5, "  - name: c%d\n    image: i\n    volumeMounts:\n"+repeatf(MaxItems, "    - {name: v9999, mountPath: /%d}\n")), ""},
	}
}

func TestCostlyFilesAreReadOrRefusedBriefly(t *testing.T) {
	for name, c := range costlyFiles() {
		if c.problem == "" {
			continue // They take long, and BenchmarkRead checks them.
		}
		_, problems := Read("f", []byte(c.content), Options{})
		if report := fmt.Sprint(problems); !strings.Contains(report, c.problem) || len(report) > 1<<20 {
			t.Errorf("%s: got %d bytes: %.300s", name, len(report), report)
		}
	}
}

// BenchmarkRead compares the costliest files with an ordinary one that is near the limits.
func BenchmarkRead(b *testing.B) {
	for name, c := range costlyFiles() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for content := []byte(c.content); b.Loop(); {
				if _, problems := Read("f", content, Options{}); len(problems) == 0 != (c.problem == "") {
					b.Fatalf("got %.300v", problems)
				}
			}
		})
	}
}
