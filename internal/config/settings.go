package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// setting is one leaf of Config or of unimplemented.
type setting struct {
	// field is its dotted path in a file. Either name may be empty.
	field, flag string
	tag         reflect.StructTag
	value       reflect.Value
	implemented bool
	// raw is the value as it was written, or nil if there is none.
	raw json.RawMessage
	// origin names the file and field, or the flag, that set it last. A default has none.
	origin string
	// unreadable means that raw is no value of the setting's type, and err says why.
	// The error stays when a later layer replaces the value, for a warning.
	unreadable bool
	err        error
}

// settingsOf lists the leaves of a struct, in order. Groups are the structs
// without a type name.
func settingsOf(group reflect.Value, prefix string, implemented bool) (all []*setting) {
	for f, value := range group.Fields() {
		if !f.IsExported() {
			continue
		}
		name := f.Tag.Get("json")
		if f.Type.Kind() == reflect.Struct && f.Type.Name() == "" {
			all = append(all, settingsOf(value, prefix+name+".", implemented)...)
			continue
		}
		s := &setting{flag: f.Tag.Get("flag"), tag: f.Tag, value: value, implemented: implemented}
		if name != "-" {
			s.field = prefix + name
		}
		all = append(all, s)
	}
	return all
}

// store replaces the value. Null, like nil, removes it.
func (s *setting) store(raw json.RawMessage, origin string) {
	wasUnreadable := s.unreadable
	s.value.SetZero()
	s.raw, s.origin, s.unreadable = nil, "", false
	if raw == nil || isNull(raw) {
		return
	}
	s.raw, s.origin = raw, origin
	if s.value.Type() == reflect.TypeFor[resource.Quantity]() && string(raw) == `""` {
		return // The kubelet's field is a string, so this is its zero.
	}
	value, err := decode(raw, s.value.Type(), origin)
	if err == nil {
		s.value.Set(value)
		return
	}
	s.unreadable = true
	if s.tag.Get("secret") != "" {
		err = fmt.Errorf("%s: want %s", origin, s.tag.Get("secret"))
	}
	// A bad entry that a patch has left in a map is still the earlier file's.
	if !wasUnreadable || s.value.Kind() != reflect.Map {
		s.err = err
	}
}

func (s *setting) keepsZero() bool { return s.tag.Get("zero") == "kept" }

// isUnset reports whether the default applies. False, [] and {} are always values.
func (s *setting) isUnset() bool {
	if s.raw == nil {
		return true
	}
	if kind := s.value.Kind(); kind == reflect.Bool || kind == reflect.Map || kind == reflect.Slice {
		return false
	}
	return s.value.IsZero() && !s.unreadable && !s.keepsZero()
}

func (s *setting) isEmptyCollection() bool {
	return (s.value.Kind() == reflect.Map || s.value.Kind() == reflect.Slice) && s.value.Len() == 0 && !s.unreadable
}

func (s *setting) isRelativePath() bool {
	return s.tag.Get("path") == "file" && s.value.Len() > 0 && !filepath.IsAbs(s.value.String())
}

func isNull(raw json.RawMessage) bool { return string(raw) == "null" }

// encodeJSON is for settings and their parts, all of which encode.
func encodeJSON[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}

// decode reads a value of the given type. It takes maps and lists apart itself,
// so that an error can name the entry.
func decode(raw json.RawMessage, t reflect.Type, where string) (reflect.Value, error) {
	value := reflect.New(t).Elem()
	wrong := func() (reflect.Value, error) {
		return value, fmt.Errorf("%s: want %s, not %s", where, describe(t), abridge(raw))
	}
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		value.SetBytes(raw)
	case t == reflect.TypeFor[Duration]() && (string(raw) == "0" || string(raw) == `""`):
		return value, nil // Both mean zero.
	case t.Kind() == reflect.Map:
		var entries map[string]json.RawMessage
		if json.Unmarshal(raw, &entries) != nil {
			return wrong()
		}
		value.Set(reflect.MakeMap(t))
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			item, err := decode(entries[key], t.Elem(), fmt.Sprintf("%s[%q]", where, key))
			if err != nil {
				return value, err
			}
			value.SetMapIndex(reflect.ValueOf(key).Convert(t.Key()), item)
		}
	case t.Kind() == reflect.Slice:
		var items []json.RawMessage
		if json.Unmarshal(raw, &items) != nil {
			return wrong()
		}
		for i, rawItem := range items {
			item, err := decode(rawItem, t.Elem(), fmt.Sprintf("%s[%d]", where, i))
			if err != nil {
				return value, err
			}
			value.Set(reflect.Append(value, item))
		}
	default:
		if err := json.Unmarshal(raw, value.Addr().Interface()); err != nil {
			return wrong()
		}
	}
	return value, nil
}

func describe(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[Duration](), reflect.TypeFor[flushPeriod]():
		return "a duration such as 30s or 5m"
	case reflect.TypeFor[resource.Quantity](), reflect.TypeFor[resource.QuantityValue]():
		return "a quantity such as 500m or 100Mi"
	case reflect.TypeFor[Amount]():
		return "a quantity such as 100Mi, or a percentage"
	case reflect.TypeFor[CPUList]():
		return "CPU numbers and ranges such as 0-1,4"
	case reflect.TypeFor[ShutdownStage]():
		return "a priority and its shutdownGracePeriodSeconds"
	case reflect.TypeFor[memoryReservation]():
		return "a numaNode and its limits"
	case reflect.TypeFor[moduleVerbosity]():
		return "a filePattern and its verbosity"
	case reflect.TypeFor[IP]():
		return "an IP address"
	case reflect.TypeFor[v1.Taint]():
		return "a taint with a key, a value and an effect"
	}
	byKind := map[reflect.Kind]string{
		reflect.Bool:    "true or false",
		reflect.Int32:   "a whole number (32 bits)",
		reflect.Int64:   "a whole number",
		reflect.Float64: "a number",
		reflect.Map:     "a map",
		reflect.Slice:   "a list",
	}
	return cmp.Or(byKind[t.Kind()], "a string")
}

func abridge(raw json.RawMessage) string {
	if len(raw) > 60 {
		return strings.ToValidUTF8(string(raw[:60]), "") + "…"
	}
	return string(raw)
}
