package config

import (
	"encoding/json"
	"fmt"
	"maps"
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
	// origin names the file and field, or the flag, that set it last.
	origin string
}

// settingsOf lists the leaves of a struct, in order. Groups are the structs
// without a type name.
func settingsOf(group reflect.Value, prefix string, implemented bool) (all []*setting) {
	for f, value := range group.Fields() {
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

// set takes a value from a file or a flag. A map is merged into the one that an
// earlier file gave, unless it comes from a flag.
func (s *setting) set(raw json.RawMessage, origin string, fromFlag bool) error {
	value, err := decode(raw, s.value.Type(), origin)
	if err != nil {
		return err
	}
	if value.IsZero() && value.Kind() != reflect.Bool && s.tag.Get("zero") != "kept" && (!fromFlag || value.Kind() == reflect.Struct) {
		return nil
	}
	if value.Kind() == reflect.Map && !fromFlag && !s.value.IsNil() {
		for key, item := range value.Seq2() {
			s.value.SetMapIndex(key, item)
		}
	} else {
		s.value.Set(value)
	}
	s.origin = origin
	return nil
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
	case json.Unmarshal(raw, value.Addr().Interface()) != nil:
		return wrong()
	}
	return value, nil
}

func describe(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[Duration]():
		return "a duration such as 30s or 5m"
	case reflect.TypeFor[resource.Quantity]():
		return "a quantity such as 500m or 100Mi"
	case reflect.TypeFor[Amount]():
		return "a quantity such as 100Mi, or a percentage"
	case reflect.TypeFor[CPUList]():
		return "CPU numbers and ranges such as 0-1,4"
	case reflect.TypeFor[ShutdownStage]():
		return "a priority and its shutdownGracePeriodSeconds"
	case reflect.TypeFor[IP]():
		return "an IP address"
	case reflect.TypeFor[v1.Taint]():
		return "a taint with a key, a value and an effect"
	}
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int32:
		return "a whole number (32 bits)"
	case reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.Map:
		return "a map"
	case reflect.Slice:
		return "a list"
	default:
		return "a string"
	}
}

func abridge(raw json.RawMessage) string {
	if len(raw) > 60 {
		return strings.ToValidUTF8(string(raw[:60]), "") + "…"
	}
	return string(raw)
}

// warning says what keelet will not do of what the setting asks, if anything.
func (s *setting) warning() string {
	switch {
	case s.origin == "":
		return ""
	case s.implemented && s.tag.Get("partial") != "" && s.value.Len() > 0:
		return s.origin + ": only partly implemented: " + s.tag.Get("partial")
	case s.implemented || s.asksNothing():
		return ""
	}
	return s.origin + ": not implemented, so it has no effect"
}

func (s *setting) asksNothing() bool {
	if quiet, ok := s.tag.Lookup("quiet"); ok {
		return fmt.Sprint(s.value) == quiet
	}
	var plain any
	text, err := json.Marshal(s.value.Interface())
	return s.value.IsZero() || err == nil && json.Unmarshal(text, &plain) == nil && blank(plain)
}

// blank spots the empty structures that installers write out for defaults.
func blank(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for _, item := range value {
			if !blank(item) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	}
	return value == nil || value == 0.0 || value == "" || value == "0" || value == "0s"
}
