package nodereport

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelet/keelet/backend"
)

// kind is a part of a Node. The words are stored in [Annotation], and shown in messages.
type kind string

const (
	label      kind = "label"
	annotation kind = "annotation"
	capacity   kind = "capacity"
	condition  kind = "condition"
	addresses  kind = "addresses"
	providerID kind = "providerID"
)

// Field names one thing that a report sets.
type Field struct {
	kind kind
	// name is empty for the addresses and the provider ID.
	name string
}

// String returns words such as "label example.com/rack".
func (f Field) String() string { return strings.TrimSpace(string(f.kind) + " " + f.name) }

func compareFields(a, b Field) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
}

// value has the members that its field's kind uses. They are exported for the comparison.
type value struct {
	Text                  string
	Capacity, Allocatable resource.Quantity
	// Condition has no times.
	Condition v1.NodeCondition
	Addresses []v1.NodeAddress
}

// Fields is a report, taken apart. It is never modified once it has been returned.
type Fields map[Field]*value

// FieldsOf copies a valid report.
func FieldsOf(report backend.NodeReport) Fields {
	fields := Fields{}
	// A controller keeps the beta labels equal to the stable ones, and must find nothing to undo.
	for _, key := range []string{v1.LabelOSStable, v1.LabelArchStable} {
		if text, ok := report.Labels[key]; ok {
			fields[Field{label, "beta." + key}] = &value{Text: text}
		}
	}
	for key, text := range report.Labels {
		fields[Field{label, key}] = &value{Text: text}
	}
	for key, text := range report.Annotations {
		if key != Annotation {
			fields[Field{annotation, key}] = &value{Text: validText(text)}
		}
	}
	for name, amount := range report.Capacity {
		allocatable, lowered := report.Allocatable[name]
		if !lowered {
			allocatable = amount
		}
		fields[Field{capacity, string(name)}] = &value{Capacity: storedAmount(amount), Allocatable: storedAmount(allocatable)}
	}
	for _, c := range report.Conditions {
		if !isAgents(c.Type) || isProblem(c) {
			fields[Field{condition, string(c.Type)}] = conditionValue(c)
		}
	}
	if len(report.Addresses) > 0 {
		fields[Field{kind: addresses}] = &value{Addresses: slices.Clone(report.Addresses)}
	}
	if report.ProviderID != "" {
		fields[Field{kind: providerID}] = &value{Text: report.ProviderID}
	}
	return fields
}

// validText and storedAmount return what the API server would store, so that the Node does
// not seem to differ from the report for ever.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func storedAmount(amount resource.Quantity) resource.Quantity {
	amount = amount.DeepCopy()
	amount.RoundUp(resource.Milli)
	return amount
}

func conditionValue(c v1.NodeCondition) *value {
	return &value{Condition: v1.NodeCondition{Type: c.Type, Status: c.Status, Reason: validText(c.Reason), Message: validText(c.Message)}}
}

// isAgents reports whether the agent sets a condition itself.
func isAgents(kind v1.NodeConditionType) bool {
	return kind == v1.NodeReady || kind == v1.NodeMemoryPressure || kind == v1.NodeDiskPressure || kind == v1.NodePIDPressure
}

func isProblem(c v1.NodeCondition) bool {
	return (c.Type == v1.NodeReady) != (c.Status == v1.ConditionTrue)
}

// ProviderID returns the provider ID, or "".
func (f Fields) ProviderID() string {
	if v := f[Field{kind: providerID}]; v != nil {
		return v.Text
	}
	return ""
}

// Equal reports whether both have the same fields with the same values.
func (f Fields) Equal(other Fields) bool { return maps.EqualFunc(f, other, sameValue) }

func sameValue(a, b *value) bool { return a == b || equality.Semantic.DeepEqual(a, b) }

// differences returns, in order, the fields that only one has or whose values differ.
func differences(a, b Fields) []Field {
	all := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.SortFunc(all, compareFields)
	return slices.DeleteFunc(slices.Compact(all), func(field Field) bool { return sameValue(a[field], b[field]) })
}

// take gives a field the value that it has in another set, or removes it if it has none there.
func (f Fields) take(field Field, from Fields) {
	if f[field] = from[field]; f[field] == nil {
		delete(f, field)
	}
}
