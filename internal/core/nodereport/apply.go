package nodereport

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Affects reports whether [Fields.Apply] has anything to do to a Node.
func (f Fields) Affects(node *v1.Node) bool {
	_, annotated := node.Annotations[Annotation]
	return annotated || len(f) > 0
}

// Apply lays the fields over a Node, in place. Those that the Node has from an earlier report,
// and this one lacks, become as in configured, which is the Node without any report.
func (f Fields) Apply(node, configured *v1.Node, now time.Time) {
	for _, field := range owned(node) {
		if f[field] != nil {
			continue
		}
		if v := read(configured, field); v != nil {
			set(node, field, v, now)
		} else {
			remove(node, field)
		}
	}
	for _, field := range slices.SortedFunc(maps.Keys(f), compareFields) {
		set(node, field, f[field], now)
	}
	f.markOwned(node)
}

func set(node *v1.Node, field Field, v *value, now time.Time) {
	switch status := &node.Status; field.kind {
	case label:
		metav1.SetMetaDataLabel(&node.ObjectMeta, field.name, v.Text)
		switch field.name {
		case v1.LabelOSStable:
			status.NodeInfo.OperatingSystem = v.Text
		case v1.LabelArchStable:
			status.NodeInfo.Architecture = v.Text
		}
	case annotation:
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, field.name, v.Text)
	case capacity:
		if status.Capacity == nil {
			status.Capacity = v1.ResourceList{}
		}
		if status.Allocatable == nil {
			status.Allocatable = v1.ResourceList{}
		}
		name := v1.ResourceName(field.name)
		status.Capacity[name], status.Allocatable[name] = v.Capacity.DeepCopy(), v.Allocatable.DeepCopy()
	case condition:
		i := conditionIndex(node, field.name)
		if i < 0 {
			i, status.Conditions = len(status.Conditions), append(status.Conditions, v1.NodeCondition{Type: v.Condition.Type})
		}
		c := &status.Conditions[i]
		if c.Status != v.Condition.Status {
			c.LastTransitionTime = metav1.NewTime(now)
		}
		c.Status, c.Reason, c.Message = v.Condition.Status, v.Condition.Reason, v.Condition.Message
	case addresses:
		status.Addresses = slices.Clone(v.Addresses)
	case providerID:
		node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, v.Text)
	}
}

func remove(node *v1.Node, field Field) {
	switch status := &node.Status; field.kind {
	case label:
		delete(node.Labels, field.name)
	case annotation:
		delete(node.Annotations, field.name)
	case capacity:
		delete(status.Capacity, v1.ResourceName(field.name))
		delete(status.Allocatable, v1.ResourceName(field.name))
	case condition:
		// The agent writes Ready anew in the same write. A pressure condition that stayed would
		// pass for one that an earlier agent had measured.
		if i := conditionIndex(node, field.name); i >= 0 && status.Conditions[i].Type != v1.NodeReady {
			status.Conditions = slices.Delete(status.Conditions, i, i+1)
		}
	case addresses:
		status.Addresses = nil
	case providerID:
	}
}
