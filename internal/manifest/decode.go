package manifest

import (
	"encoding/base64"
	"fmt"
	"iter"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// decode fills an API type from a tree. Unlike encoding/json it goes on after an
// error, and notes the line of every field.
func (c *checker) decode(n *node, into reflect.Value, at path) {
	if n.shape == null {
		return
	}
	switch target := into.Addr().Interface().(type) {
	case *metav1.Time, *metav1.FieldsV1:
		return // Only servers set these.
	case *resource.Quantity:
		c.decodeQuantity(n, target, at)
		return
	case *intstr.IntOrString:
		if n.shape == text {
			*target = intstr.FromString(n.scalar)
		} else {
			c.decode(n, reflect.ValueOf(&target.IntVal).Elem(), at)
		}
		return
	case *[]byte:
		c.decodeBytes(n, target, at)
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		c.decode(n, into.Elem(), at)
	case reflect.Struct:
		c.decodeStruct(n, into, at)
	case reflect.Map:
		c.decodeMap(n, into, at)
	case reflect.Slice:
		c.decodeSlice(n, into, at)
	case reflect.String:
		if c.expect(n, text, at) {
			into.SetString(n.scalar)
		}
	case reflect.Bool:
		if c.expect(n, boolean, at) {
			into.SetBool(n.scalar == "true")
		}
	case reflect.Int32, reflect.Int64:
		c.decodeInt(n, into, at)
	default:
		c.rejectf(at, "keelet cannot read this field")
	}
}

func (c *checker) expect(n *node, want shape, at path) bool {
	if n.shape == want {
		return true
	}
	hint := ""
	switch scalar := n.shape != list && n.shape != mapping; {
	case want == text && scalar:
		hint = ": put it in quotes"
	case n.shape == text && (want == number || want == boolean):
		if unquoted, _ := resolve(n.scalar); unquoted == want {
			hint = ": remove the quotes"
		}
	case want == list && n.shape == mapping:
		hint = `: start each item with "- "`
	}
	c.rejectf(at, "must be %s, not %s%s", want, n.shape, hint)
	return false
}

func (c *checker) decodeInt(n *node, into reflect.Value, at path) {
	if !c.expect(n, number, at) {
		return
	}
	whole, err := strconv.ParseInt(n.scalar, 10, 64)
	if f, _ := strconv.ParseFloat(n.scalar, 64); err != nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
		whole, err = int64(f), nil
	}
	if err != nil || into.OverflowInt(whole) {
		c.rejectf(at, "must be a whole number that fits in %d bits", into.Type().Bits())
		return
	}
	into.SetInt(whole)
}

// Arithmetic on a quantity takes time in proportion to its exponent.
var vastQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|.{65}`)

func (c *checker) decodeQuantity(n *node, into *resource.Quantity, at path) {
	if n.shape != number && !c.expect(n, text, at) {
		return
	}
	if vastQuantity.MatchString(n.scalar) {
		c.rejectf(at, "the quantity is out of range")
		return
	}
	quantity, err := resource.ParseQuantity(strings.TrimSpace(n.scalar))
	if err != nil {
		c.rejectf(at, "%s is not a quantity such as 250m, 2 or 64Mi", c.quote(n.scalar))
		return
	}
	*into = quantity
}

func (c *checker) decodeBytes(n *node, into *[]byte, at path) {
	if !c.expect(n, text, at) {
		return
	}
	data, err := base64.StdEncoding.DecodeString(n.scalar)
	if err != nil {
		c.rejectf(at, "must be base64; plain text belongs in a Secret's stringData or a ConfigMap's data")
		return
	}
	*into = data
}

func (c *checker) decodeSlice(n *node, into reflect.Value, at path) {
	if !c.expect(n, list, at) || len(n.items) == 0 {
		return
	}
	if len(n.items) > MaxItems {
		c.rejectf(at, "longer than the limit of %d items", MaxItems)
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), len(n.items), len(n.items)))
	for i, item := range n.items {
		c.object.lines[string(at.index(i))] = item.line
		c.decode(item, into.Index(i), at.index(i))
	}
}

func (c *checker) decodeMap(n *node, into reflect.Value, at path) {
	if !c.expect(n, mapping, at) || len(n.members) == 0 {
		return
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, m := range c.distinct(n, at.key) {
		value := reflect.New(into.Type().Elem()).Elem()
		c.decode(m.value, value, at.key(m.key))
		into.SetMapIndex(reflect.ValueOf(m.key).Convert(into.Type().Key()), value)
	}
}

func (c *checker) decodeStruct(n *node, into reflect.Value, at path) {
	if !c.expect(n, mapping, at) {
		return
	}
	fields := jsonFields(into)
	for _, m := range c.distinct(n, at.field) {
		field, known := fields[m.key]
		switch {
		case !known:
			c.unknownField(m.key, maps.Keys(fields), at)
		case m.key != "status": // A saved status is dropped unread.
			c.decode(m.value, field, at.field(m.key))
		}
	}
}

// distinct notes each key's line, reports repeats, and keeps the last of each.
func (c *checker) distinct(n *node, pathOf func(string) path) []member {
	last := make(map[string]int, len(n.members))
	for i, m := range n.members {
		if len(m.key) > MaxKeySize {
			c.object.lines[string(pathOf(hiddenKey))] = m.line
			c.rejectf(pathOf(hiddenKey), "the key is longer than the limit of %d bytes", MaxKeySize)
			continue
		}
		c.hideIfDoubtful(m, pathOf)
		c.object.lines[string(pathOf(m.key))] = m.line
		if earlier, repeated := last[m.key]; repeated {
			c.strictf(pathOf(m.key), "repeats the field on line %d", n.members[earlier].line)
		}
		last[m.key] = i
	}
	members := make([]member, 0, len(last))
	for i, m := range n.members {
		if index, kept := last[m.key]; kept && index == i {
			members = append(members, m)
		}
	}
	return members
}

func (c *checker) unknownField(name string, known iter.Seq[string], at path) {
	if c.isFull(Error) || c.static && c.isFull(Warning) {
		return
	}
	likely := Nearest(name, slices.Sorted(known))
	if likely == "" {
		if c.confidential && !isSecretField(name) {
			c.hidden[at.field(name)] = at.field(hiddenKey)
		}
		c.strictf(at.field(name), "unknown field")
		return
	}
	c.strictf(at.field(name), "unknown field; did you mean %q?", likely)
	if _, present := c.object.lines[string(at.field(likely))]; !present && !c.static {
		c.misspelt[at.field(likely)] = true
	}
}

// jsonFields returns a struct's fields by their names in the API, with those of
// inlined structs among them.
func jsonFields(v reflect.Value) map[string]reflect.Value {
	fields := make(map[string]reflect.Value, v.NumField())
	for i := range v.NumField() {
		declared := v.Type().Field(i)
		switch name, _, _ := strings.Cut(declared.Tag.Get("json"), ","); {
		case name == "" && declared.Anonymous:
			maps.Copy(fields, jsonFields(v.Field(i)))
		case name != "" && name != "-":
			fields[name] = v.Field(i)
		}
	}
	return fields
}

// path names a field, as in spec.containers[0].image.
type path string

func (p path) field(name string) path {
	if p == "" {
		return path(name)
	}
	return p + "." + path(name)
}

func (p path) key(name string) path { return p + "[" + path(name) + "]" }
func (p path) index(i int) path     { return p + path(fmt.Sprintf("[%d]", i)) }
