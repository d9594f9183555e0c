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

	"github.com/keelet/keelet/internal/base/yaml"
)

// decode fills an API type from a tree. Unlike encoding/json it goes on after an
// error, and notes the line of every field.
func (c *checker) decode(n *yaml.Node, into reflect.Value, at path) {
	if n.Shape == yaml.Null {
		return
	}
	switch target := into.Addr().Interface().(type) {
	case *metav1.Time, *metav1.FieldsV1:
		return // Only servers set these.
	case *resource.Quantity:
		c.decodeQuantity(n, target, at)
		return
	case *intstr.IntOrString:
		if n.Shape == yaml.String {
			*target = intstr.FromString(n.Scalar)
		} else {
			c.decode(n, reflect.ValueOf(&target.IntVal).Elem(), at)
		}
		return
	case *[]byte:
		c.decodeBytes(n, target, at)
		return
	}
	switch into.Kind() { //nolint:exhaustive // API types use only these kinds, and any other is reported.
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
		if c.expect(n, yaml.String, at) {
			into.SetString(n.Scalar)
		}
	case reflect.Bool:
		if c.expect(n, yaml.Boolean, at) {
			into.SetBool(n.Scalar == "true")
		}
	case reflect.Int32, reflect.Int64:
		c.decodeInt(n, into, at)
	default:
		c.rejectf(at, "keelet cannot read this field")
	}
}

func (c *checker) expect(n *yaml.Node, want yaml.Shape, at path) bool {
	if n.Shape == want {
		return true
	}
	hint := ""
	switch scalar := n.Shape != yaml.List && n.Shape != yaml.Mapping; {
	case want == yaml.String && scalar:
		hint = ": put it in quotes"
	case n.Shape == yaml.String && (want == yaml.Number || want == yaml.Boolean):
		if unquoted, _ := yaml.Resolve(n.Scalar); unquoted == want {
			hint = ": remove the quotes"
		}
	case want == yaml.List && n.Shape == yaml.Mapping:
		hint = `: start each item with "- "`
	}
	c.rejectf(at, "must be %s, not %s%s", want, n.Shape, hint)
	return false
}

func (c *checker) decodeInt(n *yaml.Node, into reflect.Value, at path) {
	if !c.expect(n, yaml.Number, at) {
		return
	}
	whole, err := strconv.ParseInt(n.Scalar, 10, 64)
	if f, _ := strconv.ParseFloat(n.Scalar, 64); err != nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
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

func (c *checker) decodeQuantity(n *yaml.Node, into *resource.Quantity, at path) {
	if n.Shape != yaml.Number && !c.expect(n, yaml.String, at) {
		return
	}
	if vastQuantity.MatchString(n.Scalar) {
		c.rejectf(at, "the quantity is out of range")
		return
	}
	quantity, err := resource.ParseQuantity(strings.TrimSpace(n.Scalar))
	if err != nil {
		c.rejectf(at, "%s is not a quantity such as 250m, 2 or 64Mi", c.quote(n.Scalar))
		return
	}
	*into = quantity
}

func (c *checker) decodeBytes(n *yaml.Node, into *[]byte, at path) {
	if !c.expect(n, yaml.String, at) {
		return
	}
	data, err := base64.StdEncoding.DecodeString(n.Scalar)
	if err != nil {
		c.rejectf(at, "must be base64; plain text belongs in a Secret's stringData or a ConfigMap's data")
		return
	}
	*into = data
}

func (c *checker) decodeSlice(n *yaml.Node, into reflect.Value, at path) {
	if !c.expect(n, yaml.List, at) || len(n.Items) == 0 {
		return
	}
	if len(n.Items) > MaxItems {
		c.rejectf(at, "longer than the limit of %d items", MaxItems)
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), len(n.Items), len(n.Items)))
	for i, item := range n.Items {
		c.object.lines[string(at.index(i))] = item.Line
		c.decode(item, into.Index(i), at.index(i))
	}
}

func (c *checker) decodeMap(n *yaml.Node, into reflect.Value, at path) {
	if !c.expect(n, yaml.Mapping, at) || len(n.Members) == 0 {
		return
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, m := range c.distinct(n, at.key) {
		value := reflect.New(into.Type().Elem()).Elem()
		c.decode(m.Value, value, at.key(m.Key))
		into.SetMapIndex(reflect.ValueOf(m.Key).Convert(into.Type().Key()), value)
	}
}

func (c *checker) decodeStruct(n *yaml.Node, into reflect.Value, at path) {
	if !c.expect(n, yaml.Mapping, at) {
		return
	}
	fields := jsonFields(into)
	for _, m := range c.distinct(n, at.field) {
		field, known := fields[m.Key]
		switch {
		case !known:
			c.unknownField(m.Key, maps.Keys(fields), at)
		case m.Key != "status": // A saved status is dropped unread.
			c.decode(m.Value, field, at.field(m.Key))
		}
	}
}

// distinct notes each key's line, reports repeats, and keeps the last of each.
func (c *checker) distinct(n *yaml.Node, pathOf func(string) path) []yaml.Member {
	last := make(map[string]int, len(n.Members))
	for i, m := range n.Members {
		if len(m.Key) > MaxKeySize {
			c.object.lines[string(pathOf(hiddenKey))] = m.Line
			c.rejectf(pathOf(hiddenKey), "the key is longer than the limit of %d bytes", MaxKeySize)
			continue
		}
		c.hideIfMalformed(m, pathOf)
		c.object.lines[string(pathOf(m.Key))] = m.Line
		if earlier, repeated := last[m.Key]; repeated {
			c.strictf(pathOf(m.Key), "repeats the field on line %d", n.Members[earlier].Line)
		}
		last[m.Key] = i
	}
	members := make([]yaml.Member, 0, len(last))
	for i, m := range n.Members {
		if index, kept := last[m.Key]; kept && index == i {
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
