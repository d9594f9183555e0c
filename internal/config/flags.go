package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
)

// Flags holds the flags that were given, until the files below them are read.
type Flags struct {
	given map[string][]string
}

// AddFlags defines the kubelet's flags. Those that are not implemented are hidden.
func AddFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{given: map[string][]string{}}
	for _, s := range newLoader().settings {
		if s.flag == "" {
			continue
		}
		flag := set.VarPF(flagValue{f, s}, s.flag, map[string]string{"v": "v"}[s.flag], s.tag.Get("help"))
		flag.Hidden = !s.implemented
		if s.value.Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	return f
}

type flagValue struct {
	flags   *Flags
	setting *setting
}

func (v flagValue) Set(text string) error {
	v.flags.given[v.setting.flag] = append(v.flags.given[v.setting.flag], text)
	return nil
}

func (v flagValue) String() string { return v.setting.text() }

func (v flagValue) Type() string {
	switch t := v.setting.value.Type(); {
	case t == reflect.TypeFor[Duration]():
		return "duration"
	case t.Kind() == reflect.Bool:
		return "bool"
	case t.Kind() == reflect.Int32 || t.Kind() == reflect.Int64:
		return "int"
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return "list"
	}
	return "string"
}

// text shows a value as a flag would give it, and a zero as nothing.
func (s *setting) text() string {
	if s.value.IsZero() {
		return ""
	}
	text, _ := json.Marshal(s.value.Addr().Interface()) // Every setting encodes.
	return strings.Trim(string(text), `[]"`)
}

// setFlag takes each use of a flag. Lists and maps add up; of the rest, the last wins.
func (s *setting) setFlag(texts []string) error {
	origin := "--" + s.flag
	value, err := fromFlag(texts, s.value.Type())
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	raw, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	return s.set(raw, origin, true)
}

// fromFlag returns what a file would hold in place of a flag. What it cannot
// convert it leaves as text, for the decoder to complain of.
func fromFlag(texts []string, t reflect.Type) (any, error) {
	last := texts[len(texts)-1]
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
	case t == reflect.TypeFor[v1.Taint]():
		return ParseTaint(last)
	case t.Kind() == reflect.Slice:
		list := []any{}
		for _, text := range splitList(texts) {
			item, err := fromFlag([]string{text}, t.Elem())
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	case t.Kind() == reflect.Map:
		entries := map[string]any{}
		for _, text := range splitList(texts) {
			// Thresholds are written memory.available<100Mi, and headers name:value.
			i := strings.IndexAny(text, "=<:")
			if i < 0 {
				return nil, fmt.Errorf("want key=value, not %q", text)
			}
			item, err := fromFlag([]string{strings.TrimSpace(text[i+1:])}, t.Elem())
			if err != nil {
				return nil, err
			}
			entries[strings.TrimSpace(text[:i])] = item
		}
		return entries, nil
	case t.Kind() == reflect.Bool:
		if value, err := strconv.ParseBool(last); err == nil {
			return value, nil
		}
	case t.Kind() == reflect.Int32 || t.Kind() == reflect.Int64:
		if value, err := strconv.ParseInt(last, 10, 64); err == nil {
			return value, nil
		}
	}
	return last, nil
}

func splitList(texts []string) (items []string) {
	for item := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
