package config

import (
	"encoding/json"
	"errors"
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

// Given returns the flags on the command line, without the values that may hold a login.
func (f *Flags) Given() map[string]string {
	given := map[string]string{}
	for name, texts := range f.given {
		given[name] = strings.Join(texts, ",")
		if strings.HasPrefix(name, "manifest-url") || strings.HasSuffix(name, "-password") {
			given[name] = "(hidden)"
		}
	}
	return given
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

// text shows the default that keelet uses, as a flag would give it.
func (s *setting) text() string {
	if text, ok := s.tag.Lookup("unset"); ok {
		return text
	}
	if text := s.tag.Get("default"); text != "false" && text != "0" {
		return text
	}
	return ""
}

func (f *Flags) last(flag string) string {
	if texts := f.given[flag]; len(texts) > 0 {
		return texts[len(texts)-1]
	}
	return ""
}

// parseFlag takes each use of a flag. Lists and maps add up unless their tag says
// otherwise; of the rest, the last wins.
func (s *setting) parseFlag(texts []string) (json.RawMessage, error) {
	if s.tag.Get("repeat") == "replaces" {
		texts = texts[len(texts)-1:]
	}
	switch s.flag {
	case "manifest-url-header":
		return parseHeaders(texts)
	case "reserved-memory":
		return parseMemoryReservations(texts)
	case "node-labels":
		// A label needs no value.
		texts = splitList(texts)
		for i, label := range texts {
			if !strings.Contains(label, "=") {
				texts[i] += "="
			}
		}
		texts = append(texts, "")
	}
	value, err := fromFlag(texts, s.value.Type())
	return encodeJSON(value), err
}

// parseTag reads a default, which a test has shown to be readable.
func (s *setting) parseTag(text string) json.RawMessage {
	raw, _ := s.parseFlag([]string{text})
	return raw
}

func parseHeaders(texts []string) (json.RawMessage, error) {
	headers := map[string][]string{}
	for _, text := range splitList(texts) {
		name, value, ok := strings.Cut(text, ":")
		if !ok {
			return nil, errors.New("want name:value,…") // The text may be a secret.
		}
		name = strings.TrimSpace(name)
		headers[name] = append(headers[name], strings.TrimSpace(value))
	}
	return encodeJSON(headers), nil
}

// parseMemoryReservations reads 0:memory=1Gi,hugepages-2Mi=4Mi;1:memory=2Gi.
func parseMemoryReservations(texts []string) (json.RawMessage, error) {
	list := []map[string]any{}
	for text := range strings.FieldsFuncSeq(strings.Join(texts, ";"), func(r rune) bool { return r == ';' }) {
		number, amounts, _ := strings.Cut(text, ":")
		node, nodeErr := strconv.Atoi(number)
		limits, err := fromFlag([]string{amounts}, reflect.TypeFor[v1.ResourceList]())
		if nodeErr != nil || err != nil {
			return nil, fmt.Errorf("want node:resource=quantity,…, not %q", text)
		}
		list = append(list, map[string]any{"numaNode": node, "limits": limits})
	}
	return encodeJSON(list), nil
}

// fromFlag returns what a file would hold in place of a flag. What it cannot
// convert it leaves as text, for the decoder to complain of.
func fromFlag(texts []string, t reflect.Type) (any, error) {
	last := texts[len(texts)-1]
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return last, nil
	case t == reflect.TypeFor[v1.Taint]():
		return ParseTaint(last)
	case t == reflect.TypeFor[moduleVerbosity]():
		pattern, number, _ := strings.Cut(last, "=")
		level, err := strconv.ParseUint(number, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("want pattern=level, not %q", last)
		}
		return moduleVerbosity{pattern, uint32(level)}, nil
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
			// Thresholds are written memory.available<100Mi.
			i := strings.IndexAny(text, "=<")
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
		if value, err := strconv.ParseInt(last, 0, 64); err == nil {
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
