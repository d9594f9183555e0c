package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/node/configuration.md")

func code(prefix, text string) string {
	if text == "" {
		return ""
	}
	return "`" + prefix + text + "`"
}

func tables() string {
	var flags, fields, ignored, gates strings.Builder
	var reasons []string
	names := map[string][]string{}
	for _, s := range newLoader().settings {
		value, help := s.text(), strings.ReplaceAll(s.tag.Get("help"), "*", `\*`)
		if value == "" && s.value.Kind() == reflect.Bool {
			value = "false"
		}
		switch {
		case !s.implemented:
			why := s.tag.Get("why")
			if len(names[why]) == 0 {
				reasons = append(reasons, why)
			}
			names[why] = append(names[why], code("", s.field), code("--", s.flag))
		case s.field == "":
			fmt.Fprintf(&flags, "| %s | %s | %s |\n", code("--", s.flag), code("", value), help)
		default:
			fmt.Fprintf(&fields, "| %s | %s | %s | %s |\n", code("", s.field), code("--", s.flag), code("", value), help)
		}
	}
	for _, why := range reasons {
		fmt.Fprintf(&ignored, "| %s | %s |\n", strings.Join(slices.DeleteFunc(names[why], func(name string) bool { return name == "" }), ", "), why)
	}
	specs := gateSpecs()
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		if spec := specs[name]; spec.effect != "" {
			fmt.Fprintf(&gates, "| `%s=%t` | %s |\n", name, !spec.on, spec.effect)
		}
	}
	return "\n\n## Flags\n\n| Flag | Default | Meaning |\n|---|---|---|\n" + flags.String() +
		"\n## Fields\n\n| Field | Flag | Default | Meaning |\n|---|---|---|---|\n" + fields.String() +
		"\n## Feature gates with an effect\n\n| Gate | Effect |\n|---|---|\n" + gates.String() +
		"\n## Accepted without effect\n\n| Fields and flags | Reason |\n|---|---|\n" + ignored.String()
}

func TestDocsListEverySetting(t *testing.T) {
	const path, marker = "../../docs/node/configuration.md", "<!-- The rest is written by: go test ./internal/config -update -->"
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

func TestEverySettingHasItsHelpOrItsReason(t *testing.T) {
	for _, s := range newLoader().settings {
		if tag := map[bool]string{true: "help", false: "why"}[s.implemented]; s.tag.Get(tag) == "" {
			t.Errorf("%s --%s has no %s tag", s.field, s.flag, tag)
		}
	}
}
