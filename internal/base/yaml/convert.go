package yaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

// Documents returns a file's documents that are not empty, or its first error.
func Documents(content []byte) ([]*Node, error) {
	documents, errs := Parse(content)
	if len(errs) > 0 {
		return nil, errs[0]
	}
	return slices.DeleteFunc(documents, func(n *Node) bool { return n.Shape == Null }), nil
}

// Unmarshal decodes a file's first document by the rules of encoding/json. An unknown or
// repeated field is an error.
func Unmarshal(content []byte, into any) error {
	documents, err := Documents(content)
	if err != nil {
		return err
	}
	if len(documents) == 0 {
		return errors.New("the file is empty")
	}
	if repeats := documents[0].Repeats(); len(repeats) > 0 {
		return repeats[0]
	}
	encoded, err := json.Marshal(documents[0])
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// Repeats returns an error for each key, at any depth, that its mapping has already.
func (n *Node) Repeats() (repeats []*SyntaxError) {
	seen := make(map[string]bool, len(n.Members))
	for _, m := range n.Members {
		if seen[m.Key] {
			repeats = append(repeats, &SyntaxError{m.Line, fmt.Sprintf("key %q already set in map", m.Key)})
		}
		seen[m.Key] = true
		repeats = append(repeats, m.Value.Repeats()...)
	}
	for _, item := range n.Items {
		repeats = append(repeats, item.Repeats()...)
	}
	return repeats
}

// MarshalJSON implements [json.Marshaler]. Of a repeated key the last value counts.
func (n *Node) MarshalJSON() ([]byte, error) { return json.Marshal(n.value()) }

func (n *Node) value() any {
	switch n.Shape {
	case Null:
	case Boolean:
		return n.Scalar == "true"
	case Number:
		return json.Number(n.Scalar)
	case String:
		return n.Scalar
	case List:
		items := make([]any, len(n.Items))
		for i, item := range n.Items {
			items[i] = item.value()
		}
		return items
	case Mapping:
		members := make(map[string]any, len(n.Members))
		for _, m := range n.Members {
			members[m.Key] = m.Value.value()
		}
		return members
	}
	return nil
}

// FromJSON converts JSON to YAML, laid out as kubectl prints it.
func FromJSON(encoded []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return yaml.Dump(withPlainNumbers(value), yaml.WithV2Defaults(), yaml.WithCompactSeqIndent(true))
}

// withPlainNumbers replaces each [json.Number], which the library would quote as a string.
func withPlainNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: value.String()}
	case []any:
		for i, item := range value {
			value[i] = withPlainNumbers(item)
		}
	case map[string]any:
		for key, member := range value {
			value[key] = withPlainNumbers(member)
		}
	}
	return value
}
