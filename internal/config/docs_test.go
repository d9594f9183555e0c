package config

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/configuration.md")

func code(prefix, text string) string {
	if text == "" {
		return ""
	}
	return "`" + prefix + text + "`"
}

func tables() string {
	var flags, fields, ignored strings.Builder
	for _, s := range newLoader().settings {
		value, help := s.text(), strings.ReplaceAll(s.tag.Get("help"), "*", `\*`)
		if value == "" && s.value.Kind() == reflect.Bool {
			value = "false"
		}
		switch {
		case !s.implemented:
			fmt.Fprintf(&ignored, "| %s | %s | %s |\n", code("", s.field), code("--", s.flag), code("", s.tag.Get("quiet")))
		case s.field == "":
			fmt.Fprintf(&flags, "| %s | %s | %s |\n", code("--", s.flag), code("", value), help)
		default:
			fmt.Fprintf(&fields, "| %s | %s | %s | %s |\n", code("", s.field), code("--", s.flag), code("", value), help)
		}
	}
	return "\n\n## Flags\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + flags.String() +
		"\n## Fields\n\n| Field | Flag | Default | Meaning |\n|---|---|---|---|\n" + fields.String() +
		"\n## Accepted without effect\n\n| Field | Flag | No warning for |\n|---|---|---|\n" + ignored.String()
}

func TestDocsListEverySetting(t *testing.T) {
	const path, marker = "../../docs/configuration.md", "<!-- The rest is written by: go test ./internal/config -update -->"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, got, _ := strings.Cut(string(page), marker)
	if *update {
		write(t, path, prose+marker+tables())
	} else if diff := cmp.Diff(tables(), got); diff != "" {
		t.Errorf("%s is out of date; run go test ./internal/config -update\n%s", path, diff)
	}
}
