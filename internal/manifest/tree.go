package manifest

import (
	"fmt"
	"slices"
	"strings"
)

// shape is the type of a node, in the words of an error message.
type shape string

const (
	null    shape = "nothing"
	boolean shape = "a boolean"
	number  shape = "a number"
	text    shape = "a string"
	list    shape = "a list"
	mapping shape = "a mapping"
)

// node is a value of a document, from YAML or JSON alike.
type node struct {
	shape shape
	line  int
	// scalar is a string itself, or a boolean or number as JSON spells it.
	scalar string
	items  []*node
	// members are in the file's order, and keys may repeat.
	members []member
}

type member struct {
	key   string
	line  int
	value *node
}

// member returns the last value of a key, or a null.
func (n *node) member(key string) *node {
	for _, m := range slices.Backward(n.members) {
		if m.key == key {
			return m.value
		}
	}
	return &node{shape: null, line: n.line}
}

type syntaxError struct {
	line  int
	cause string
}

func tooDeep(line int) *syntaxError {
	return &syntaxError{line, fmt.Sprintf("nested more deeply than the limit of %d levels", MaxDepth)}
}

func tooManyDocuments() *syntaxError {
	return &syntaxError{cause: fmt.Sprintf("has more than the limit of %d documents; split the file", MaxDocuments)}
}

// parse returns the documents that are well-formed, and an error for each other.
func parse(content []byte) (documents []*node, errs []*syntaxError) {
	if len(content) > MaxSize {
		return nil, []*syntaxError{{cause: fmt.Sprintf("larger than the limit of %d MiB", MaxSize>>20)}}
	}
	source, err := decodeText(content)
	if err != nil {
		return nil, []*syntaxError{err}
	}
	if countEntries(source) > MaxEntries {
		return nil, []*syntaxError{{cause: fmt.Sprintf("has more than the limit of %d fields and list items; split the file", MaxEntries)}}
	}
	sections := split(source)
	if len(sections) > MaxDocuments+1 {
		return nil, []*syntaxError{tooManyDocuments()}
	}
	var aliases aliasBudget
	for _, part := range sections {
		parsed, err := part.parse(&aliases)
		documents = append(documents, parsed...)
		if err != nil {
			errs = append(errs, err)
		}
		if len(documents) > MaxDocuments {
			return nil, []*syntaxError{tooManyDocuments()}
		}
		if aliases.spent() || len(errs) > maxFileProblems {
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

func (s section) parse(aliases *aliasBudget) ([]*node, *syntaxError) {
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
	if yamlErr != nil && yamlErr.line <= jsonErr.line {
		return nil, jsonErr
	}
	return documents, yamlErr
}
