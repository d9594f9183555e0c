package yaml

import (
	"fmt"
	"slices"
	"strings"
)

// The limits on one file.
const (
	MaxSize  = 10 << 20 // bytes, before and after aliases are expanded
	MaxDepth = 200      // levels of nesting
	// MaxAliased bounds the values that aliases stand for.
	MaxAliased = 100_000
	// MaxEntries bounds the items of lists and the fields of mappings.
	MaxEntries   = 250_000
	MaxDocuments = 20_000
	// maxErrors is where the parser gives up on a file.
	maxErrors = 1000
)

// Shape is the type of a node, in the words of an error message.
type Shape string

// The shapes.
const (
	Null    Shape = "nothing"
	Boolean Shape = "a boolean"
	Number  Shape = "a number"
	String  Shape = "a string"
	List    Shape = "a list"
	Mapping Shape = "a mapping"
)

// Node is a value of a document, from YAML or JSON alike.
type Node struct {
	Shape Shape
	Line  int
	// Scalar is a string itself, or a boolean or number as JSON spells it.
	Scalar string
	Items  []*Node
	// Members are in the file's order, and keys may repeat.
	Members []Member
}

// Member is one key of a mapping, with the key's line and its value.
type Member struct {
	Key   string
	Line  int
	Value *Node
}

// Member returns the last value of a key, or a null.
func (n *Node) Member(key string) *Node {
	for _, m := range slices.Backward(n.Members) {
		if m.Key == key {
			return m.Value
		}
	}
	return &Node{Shape: Null, Line: n.Line}
}

// SyntaxError says why a document cannot be read. It quotes no value of the file.
type SyntaxError struct {
	// Line is 0 for an error of the whole file.
	Line  int
	Cause string
}

func (e *SyntaxError) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

func tooDeep(line int) *SyntaxError {
	return &SyntaxError{line, fmt.Sprintf("nested more deeply than the limit of %d levels", MaxDepth)}
}

func tooManyDocuments() *SyntaxError {
	return &SyntaxError{Cause: fmt.Sprintf("has more than the limit of %d documents; split the file", MaxDocuments)}
}

// Parse returns the documents that are well-formed, and an error for each other.
func Parse(content []byte) (documents []*Node, errs []*SyntaxError) {
	if len(content) > MaxSize {
		return nil, []*SyntaxError{{Cause: fmt.Sprintf("larger than the limit of %d MiB", MaxSize>>20)}}
	}
	source, err := DecodeText(content)
	if err != nil {
		return nil, []*SyntaxError{err}
	}
	if countEntries(source) > MaxEntries {
		return nil, []*SyntaxError{{Cause: fmt.Sprintf("has more than the limit of %d fields and list items; split the file", MaxEntries)}}
	}
	sections := split(source)
	if len(sections) > MaxDocuments+1 {
		return nil, []*SyntaxError{tooManyDocuments()}
	}
	var aliases aliasBudget
	for _, part := range sections {
		parsed, err := part.parse(&aliases)
		documents = append(documents, parsed...)
		if err != nil {
			errs = append(errs, err)
		}
		if len(documents) > MaxDocuments {
			return nil, []*SyntaxError{tooManyDocuments()}
		}
		if aliases.spent() || len(errs) > maxErrors {
			break
		}
	}
	return documents, errs
}

// section is the text between two document markers.
type section struct {
	text string
	// before is the number of lines above it.
	before int
}

// split cuts at each "---", as kubectl does, so that a syntax error spoils one
// document only. A directive stays with the document that follows it.
func split(source string) []section {
	var sections []section
	var start, before, offset, lines int
	directive := false
	for line := range strings.Lines(source) {
		rest, dashes := strings.CutPrefix(line, "---")
		marker := dashes && (rest == "" || strings.ContainsAny(rest[:1], " \t\n"))
		opens := strings.HasPrefix(line, "%YAML") || strings.HasPrefix(line, "%TAG")
		if (marker || opens) && !directive {
			sections = append(sections, section{source[start:offset], before})
			start, before = offset, lines
		}
		if len(sections) > MaxDocuments {
			break // The caller refuses them.
		}
		directive = opens || directive && !marker
		offset += len(line)
		lines++
	}
	return append(sections, section{source[start:], before})
}

func (s section) parse(aliases *aliasBudget) ([]*Node, *SyntaxError) {
	body := strings.TrimPrefix(s.text, "---")
	if start := strings.TrimSpace(body); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return parseYAML(s, aliases)
	}
	documents, jsonErr := parseJSON(section{body, s.before})
	if jsonErr == nil {
		return documents, nil
	}
	// YAML's flow style starts as JSON does. The reader that came further was right.
	documents, yamlErr := parseYAML(s, aliases)
	if yamlErr != nil && yamlErr.Line <= jsonErr.Line {
		return nil, jsonErr
	}
	return documents, yamlErr
}
