package manifest

import (
	"cmp"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"hash/fnv"
	"io"
	"reflect"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/dump"

	"github.com/keelet/keelet/internal/base/yaml"
)

// maxHashed bounds the cost of decoding a pod a second time. The API server takes no
// mirror of a much larger pod.
const maxHashed = 1 << 20

// KubeletUID returns the UID that the kubelet of keelet's own release derives for a static
// pod, or "" if it cannot be told for sure. The origin is the kubelet's text for where
// the manifest is.
func (o *Object) KubeletUID(origin string) types.UID {
	sum := fnv.New128a()
	if sum.(encoding.BinaryUnmarshaler).UnmarshalBinary(o.kubeletHash) != nil {
		return ""
	}
	_, _ = io.WriteString(sum, origin) // A hash takes all that it is given.
	return types.UID(hex.EncodeToString(sum.Sum(nil)))
}

// hashAsKubelet decodes the first document as the kubelet does, since its hash tells
// apart what keelet's reader does not, such as [] from nothing.
func hashAsKubelet(first *yaml.Node, objects []*Object) {
	text, err := json.Marshal(first)
	var list v1.PodList
	if err != nil || len(text) > maxHashed || utiljson.Unmarshal(text, &list) != nil {
		return
	}
	if list.Kind == "Pod" {
		list.Items = make([]v1.Pod, 1)
		if utiljson.Unmarshal(text, &list.Items[0]) != nil {
			return
		}
		// Only the outermost object loses its kind when the kubelet converts it.
		list.Items[0].TypeMeta = metav1.TypeMeta{}
	}
	// A value that looks like a type's name would be rewritten along with those.
	typeName := regexp.MustCompile(`\bv1\.[A-Z]\w*`)
	if typeName.Match(text) {
		return
	}
	byKey, core := map[Key]*Object{}, map[string]bool{}
	for _, object := range objects {
		byKey[object.Key] = object
	}
	collectCoreTypes(reflect.TypeFor[v1.Pod](), core)
	for i := range list.Items {
		pod := &list.Items[i]
		object := byKey[Key{Kind: "Pod", Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), Name: pod.Name}]
		if object == nil || !hashesPredictably(pod) {
			continue
		}
		defaultPodSpec(&pod.Spec)
		for _, c := range Containers(&pod.Spec) {
			if c.Resources.Limits != nil && c.Resources.Requests == nil {
				c.Resources.Requests = v1.ResourceList{} // Even empty limits give requests.
			}
		}
		// The kubelet dumps its internal types, which differ from these only in their package's name.
		sum := fnv.New128a()
		_, _ = io.WriteString(sum, typeName.ReplaceAllStringFunc(dump.ForHash(pod), func(name string) string {
			if core[name] {
				return "core" + strings.TrimPrefix(name, "v1")
			}
			return name
		}))
		object.kubeletHash, _ = sum.(encoding.BinaryMarshaler).MarshalBinary() // FNV always can.
	}
}

// hashesPredictably is false for a pod whose dump depends on the kubelet's time zone or
// feature gates, or on defaults and conversions that keelet has no other use for.
func hashesPredictably(pod *v1.Pod) bool {
	for key := range pod.Annotations {
		if strings.HasSuffix(key, ".kubernetes.io/init-containers") || strings.HasSuffix(key, ".kubernetes.io/init-container-statuses") {
			return false
		}
	}
	return pod.CreationTimestamp.IsZero() && pod.DeletionTimestamp == nil && pod.ManagedFields == nil &&
		pod.Spec.Resources == nil && reflect.ValueOf(pod.Status).IsZero()
}

// collectCoreTypes adds the names of the core API's types that a type is made of.
func collectCoreTypes(t reflect.Type, names map[string]bool) {
	if t.PkgPath() == reflect.TypeFor[v1.Pod]().PkgPath() {
		if names[t.String()] {
			return
		}
		names[t.String()] = true
	} else if t.Name() != "" {
		return
	}
	switch t.Kind() { //nolint:exhaustive // Only these kinds contain other types.
	case reflect.Map:
		collectCoreTypes(t.Key(), names)
		collectCoreTypes(t.Elem(), names)
	case reflect.Pointer, reflect.Slice:
		collectCoreTypes(t.Elem(), names)
	case reflect.Struct:
		for field := range t.Fields() {
			collectCoreTypes(field.Type, names)
		}
	}
}
