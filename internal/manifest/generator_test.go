//go:build e2e

package manifest_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelet/keelet/internal/base/yaml"
)

// object is a JSON object. The generator edits untyped values, since an API type could
// not tell an empty field from an absent one.
type object = map[string]any

// generator makes manifests: it merges valid parts, and then makes up to two edits that
// may or may not leave the result valid.
type generator struct {
	kinds, features []object
	// stringsByField has the strings that the parts give to fields of each name.
	stringsByField map[string][]string
}

// generated is a manifest, and the edits that were made to it.
type generated struct {
	object object
	edits  []string
}

func newGenerator(t *testing.T) *generator {
	t.Helper()
	g := &generator{stringsByField: map[string][]string{}}
	for name, into := range map[string]*[]object{"kinds": &g.kinds, "features": &g.features} {
		text, err := os.ReadFile("testdata/generator/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		if err := yaml.Unmarshal(text, into); err != nil {
			t.Fatal(err)
		}
	}
	for _, feature := range g.features {
		for _, s := range slotsOf(feature, "") {
			if text, ok := s.value.(string); ok {
				g.stringsByField[s.field] = append(g.stringsByField[s.field], text)
			}
		}
	}
	return g
}

// generate returns one manifest of a seed. It does not depend on those before it.
func (g *generator) generate(seed uint64, index int) generated {
	random := rand.New(rand.NewPCG(seed, uint64(index)))
	pod := object{
		"metadata": object{"labels": object{"app": "web"}},
		"spec":     object{"containers": []any{object{"name": "app", "image": "app:1"}}},
	}
	for range pick(random, 1, 1, 2, 2, 3, 6) {
		merge(pod, clone(pick(random, g.features...)))
	}
	result := generated{object: clone(g.kinds[0])}
	if isWorkload := random.IntN(4) == 0; isWorkload {
		result.object = clone(pick(random, g.kinds[1:]...))
		pod = object{"spec": object{"template": pod}}
	}
	merge(result.object, pod)
	for range pick(random, 0, 1, 1, 1, 1, 1, 1, 2) {
		slots := slices.DeleteFunc(slotsOf(result.object, ""), func(s slot) bool { return s.path == ".apiVersion" || s.path == ".kind" })
		// The deeper of two is taken, or most edits would hit the few fields that every pod has.
		first, second := pick(random, slots...), pick(random, slots...)
		if strings.Count(second.path, ".") > strings.Count(first.path, ".") {
			first = second
		}
		result.edits = append(result.edits, first.path+": "+g.edit(random, first))
	}
	return result
}

// edit changes or removes a value, and says what it did.
func (g *generator) edit(random *rand.Rand, s slot) string {
	if random.IntN(7) == 0 {
		s.remove()
		return "removed"
	}
	var changed any
	switch value := s.value.(type) {
	case bool:
		changed = !value
	case float64:
		changed = pick[int64](random, -1, 0, 1, 2, 31, 80, 512, 599, 65535, 65536, 1<<31-1, 1<<31, 1<<32+1)
	case string:
		changed = g.otherString(random, s)
	case []any:
		changed = []any{}
		if len(value) > 0 && random.IntN(3) > 0 {
			changed = slices.Concat(value, []any{clone(pick(random, value...))})
		}
	case object:
		changed = otherObject(random, s.field, value)
	}
	s.set(changed)
	return fmt.Sprintf("set to %.100s", encode(changed))
}

func (g *generator) otherString(random *rand.Rand, s slot) string {
	isQuantity := strings.Contains(s.path, ".limits.") || strings.Contains(s.path, ".requests.") || s.field == "divisor" || s.field == "sizeLimit"
	if isQuantity {
		return pick(random, "0", "-1", "1", "3", "1m", "1500m", "0.0001", "1k", "3Mi", "6Mi", "100Mi", "2Gi", "1GB", "")
	}
	if known := g.stringsByField[s.field]; len(known) > 0 && random.IntN(3) == 0 {
		return pick(random, known...)
	}
	value, _ := s.value.(string)
	return pick(random, "", "", "other", "a.b", "a_b", "a/b", "a=b", "two words", "é", "-a", "80", "/root", ".", "..", "..a", "a/../b",
		"192.0.2.01", "::ffff:192.0.2.1", strings.Repeat("a", 63), strings.Repeat("a", 64), strings.Repeat("a.", 130)+"a",
		strings.ToUpper(value), strings.ToLower(value), " "+value, value+".", value+"x", strings.ReplaceAll(value, "['", "['-"))
}

// otherObject empties an object, or renames a key where keys are the user's to choose.
func otherObject(random *rand.Rand, field string, value object) object {
	hasFreeKeys := slices.Contains([]string{"labels", "annotations", "matchLabels", "nodeSelector", "limits", "requests"}, field)
	if !hasFreeKeys || len(value) == 0 || random.IntN(5) == 0 {
		return object{}
	}
	old := pick(random, slices.Sorted(maps.Keys(value))...)
	moved := value[old]
	delete(value, old)
	value[pick(random, "", "cpu", "memory", "ephemeral-storage", "storage", "hugepages-1Gi", "hugepages-x", "example.com/a", "Example.com/a",
		"kubernetes.io/a", "requests.example.com/a", "a/b/c", "two words", strings.Repeat("a", 64))] = moved
	return value
}

// slot is a place in a manifest that holds a value.
type slot struct {
	path, field string
	value       any
	set         func(any)
	remove      func()
}

// slotsOf returns every slot within an object, in a fixed order.
func slotsOf(o object, at string) (slots []slot) {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		path := at + "." + key
		slots = append(slots, slot{path, key, o[key], func(v any) { o[key] = v }, func() { delete(o, key) }})
		if inner, ok := o[key].(object); ok {
			slots = append(slots, slotsOf(inner, path)...)
		}
		items, _ := o[key].([]any)
		for i, item := range items {
			path := fmt.Sprintf("%s[%d]", path, i)
			slots = append(slots, slot{path, key, item, func(v any) { items[i] = v }, func() { o[key] = slices.Delete(items, i, i+1) }})
			if inner, ok := item.(object); ok {
				slots = append(slots, slotsOf(inner, path)...)
			}
		}
	}
	return slots
}

// merge adds one object to another. Items of lists are merged if they have the same name.
func merge(into, from object) {
	for key, value := range from {
		switch old := into[key].(type) {
		case object:
			merge(old, value.(object))
		case []any:
			into[key] = mergeLists(old, value.([]any))
		default:
			into[key] = value
		}
	}
}

func mergeLists(into, from []any) []any {
	for _, item := range from {
		name := lookup(item, "name")
		i := slices.IndexFunc(into, func(old any) bool { return name != nil && lookup(old, "name") == name || encode(old) == encode(item) })
		if i < 0 {
			into = append(into, item)
		} else if name != nil {
			merge(into[i].(object), item.(object))
		}
	}
	return into
}

// lookup returns the value at a path of keys, or nil.
func lookup(value any, keys ...string) any {
	for _, key := range keys {
		o, _ := value.(object)
		value = o[key]
	}
	return value
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func clone[T any](value T) (copied T) {
	if err := json.Unmarshal([]byte(encode(value)), &copied); err != nil {
		panic(err)
	}
	return copied
}
