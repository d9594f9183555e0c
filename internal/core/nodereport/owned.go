package nodereport

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotation lists a Node's fields that are the backend's, as a JSON array of their names.
const Annotation = "keelet.io/reported"

// owned reads the annotation. A damaged one names nothing, and so removes nothing.
func owned(node *v1.Node) []Field {
	text := node.Annotations[Annotation]
	if text == "" {
		return nil
	}
	var names []string
	if json.Unmarshal([]byte(text), &names) != nil {
		return nil
	}
	fields := make([]Field, len(names))
	for i, text := range names {
		word, name, _ := strings.Cut(text, " ")
		fields[i] = Field{kind(word), name}
	}
	return fields
}

// markOwned writes the annotation. A provider ID cannot be removed, so it is not listed.
func (f Fields) markOwned(node *v1.Node) {
	var names []string
	for _, field := range slices.SortedFunc(maps.Keys(f), compareFields) {
		if field.kind != providerID {
			names = append(names, field.String())
		}
	}
	if len(names) == 0 {
		delete(node.Annotations, Annotation)
		return
	}
	text, _ := json.Marshal(names) // Strings always encode.
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, Annotation, string(text))
}

// OwnsCondition reports whether a Node has a condition from its backend.
func OwnsCondition(node *v1.Node, kind v1.NodeConditionType) bool {
	return slices.Contains(owned(node), Field{condition, string(kind)})
}

// recall returns the backend's fields as a Node has them. The Node may be nil.
func recall(node *v1.Node) Fields {
	fields := Fields{}
	if node == nil {
		return fields
	}
	for _, field := range owned(node) {
		if v := read(node, field); v != nil {
			fields[field] = v
		}
	}
	return fields
}

// read returns nil if the Node lacks the field.
func read(node *v1.Node, field Field) *value {
	switch status := &node.Status; field.kind {
	case label:
		if text, ok := node.Labels[field.name]; ok {
			return &value{Text: text}
		}
	case annotation:
		if text, ok := node.Annotations[field.name]; ok && field.name != Annotation {
			return &value{Text: text}
		}
	case capacity:
		if amount, ok := status.Capacity[v1.ResourceName(field.name)]; ok {
			return &value{Capacity: amount, Allocatable: status.Allocatable[v1.ResourceName(field.name)]}
		}
	case condition:
		if i := conditionIndex(node, field.name); i >= 0 {
			return conditionValue(status.Conditions[i])
		}
	case addresses:
		if len(status.Addresses) > 0 {
			return &value{Addresses: status.Addresses}
		}
	case providerID:
	}
	return nil
}

func conditionIndex(node *v1.Node, kind string) int {
	return slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return string(c.Type) == kind })
}
