package manifest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Fingerprint returns 32 hex digits that stand for a defaulted pod's name,
// namespace, labels, annotations and spec. Spelling does not
// count: 1Gi is 1024Mi, and an empty field is an absent one. So a field that a
// later API adds changes no fingerprint, and an upgrade restarts no pod.
func Fingerprint(pod *v1.Pod) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q\n", pod.Namespace, pod.Name)
	writeLeaves(sum, reflect.ValueOf(pod.Labels), "labels")
	writeLeaves(sum, reflect.ValueOf(pod.Annotations), "annotations")
	writeLeaves(sum, reflect.ValueOf(pod.Spec), "spec")
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// writeLeaves writes a line for each value that is set, in a fixed order.
func writeLeaves(w io.Writer, v reflect.Value, at path) {
	switch value := v.Interface().(type) {
	case resource.Quantity:
		digits, exponent := value.AsCanonicalBytes(nil)
		if value.IsZero() {
			digits, exponent = nil, 0
		}
		significant := strings.TrimRight(string(digits), "0")
		fmt.Fprintf(w, "%s=%se%d\n", at, significant, int(exponent)+len(digits)-len(significant))
		return
	case intstr.IntOrString:
		fmt.Fprintf(w, "%s=%q\n", at, value.String())
		return
	}
	switch v.Kind() { //nolint:exhaustive // Every other kind is a leaf.
	case reflect.Pointer:
		writeLeaves(w, v.Elem(), at)
	case reflect.Struct:
		fields := jsonFields(v)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if !fields[name].IsZero() {
				writeLeaves(w, fields[name], at.field(name))
			}
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			writeLeaves(w, v.MapIndex(key), at.key(key.String()))
		}
	case reflect.Slice:
		for i := range v.Len() {
			fmt.Fprintf(w, "%s\n", at.index(i))
			writeLeaves(w, v.Index(i), at.index(i))
		}
	default:
		fmt.Fprintf(w, "%s=%q\n", at, fmt.Sprint(v))
	}
}
