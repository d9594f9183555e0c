package yaml

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// aliasBudget counts what the aliases of one file stand for.
type aliasBudget struct {
	values, bytes int
}

func (b *aliasBudget) spent() bool { return b.values > MaxAliased || b.bytes > MaxSize }

// yamlParser turns the library's nodes into a tree without aliases.
type yamlParser struct {
	section
	aliases *aliasBudget
	// aliasLine is that of the outermost alias being expanded, or 0.
	aliasLine int
}

func parseYAML(s section, aliases *aliasBudget) ([]*Node, *SyntaxError) {
	p := yamlParser{section: s, aliases: aliases}
	decoder := yaml.NewDecoder(strings.NewReader(s.text))
	var documents []*Node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) || len(documents) > MaxDocuments {
			return documents, nil
		} else if err != nil {
			return nil, p.explain(err)
		}
		for _, root := range document.Content {
			n, err := p.convert(root, 1)
			if err != nil {
				return nil, err
			}
			documents = append(documents, n)
		}
	}
}

// explain words the library's error, and adds a hint for the usual slips.
func (p *yamlParser) explain(err error) *SyntaxError {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &SyntaxError{p.before + 1, "invalid YAML: " + withoutCharacters(err.Error())}
	}
	var at int
	var line, above string
	for next := range strings.Lines(p.text) {
		if at, line, above = at+1, next, line; at >= load.Mark.Line {
			break
		}
	}
	cause := "invalid YAML: " + withoutCharacters(load.Message)
	switch {
	case strings.Contains(load.Message, "exceeded max depth"):
		return tooDeep(p.before + at)
	case strings.Contains(load.Message, "unknown anchor"):
		// The name is left out: it may be a password that starts with a star.
		cause = "invalid YAML: an alias names no anchor of this document; quote a value that starts with *"
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		cause += "; indent with spaces, not tabs"
	case strings.HasPrefix(strings.TrimSpace(line), "//"), strings.HasPrefix(strings.TrimSpace(p.text), "//"):
		cause += "; // starts no comment in JSON or YAML"
	case strings.HasPrefix(line, "```"):
		cause += "; remove the Markdown fence"
	case strings.Contains(line, "\u00a0"):
		cause += "; the line has a no-break space"
	case strings.Contains(above, "\u00a0"):
		cause += "; the line above has a no-break space"
	case strings.Contains(line, "{{"):
		cause += "; " + templateHint
	case strings.HasSuffix(load.Message, "cannot start any token"):
		cause += "; quote a value that starts with `, @ or %"
	case load.ContextMsg != "" && load.ContextMark.Line != at:
		cause += fmt.Sprintf(", %s that starts on line %d", load.ContextMsg, p.before+load.ContextMark.Line)
	}
	return &SyntaxError{p.before + at, cause}
}

// quotedCharacter matches where a parser's message gives a character of the text, or
// the word that the text began like. A bracket or a separator is worth showing.
var quotedCharacter = regexp.MustCompile(` '(?:[^][{},:]|\\[^ ]+)'| \(value: \d+\)| in literal .*`)

// withoutCharacters is applied to every syntax error, since any broken document may be a Secret.
func withoutCharacters(message string) string {
	if strings.Contains(message, "did not find expected") || strings.Contains(message, "could not find expected") {
		return message // These quote what is missing.
	}
	return quotedCharacter.ReplaceAllString(message, "")
}

const templateHint = "if this is a template, render it first (helm template)"

func (p *yamlParser) convert(from *yaml.Node, depth int) (*Node, *SyntaxError) {
	n := &Node{Line: p.before + from.Line}
	if depth > MaxDepth {
		return nil, tooDeep(n.Line)
	}
	if p.aliasLine != 0 {
		p.aliases.values++
		p.aliases.bytes += len(from.Value)
		if p.aliases.spent() {
			return nil, &SyntaxError{p.aliasLine, fmt.Sprintf("aliases expand beyond the limit of %d values or %d MiB", MaxAliased, MaxSize>>20)}
		}
	}
	switch from.Kind { //nolint:exhaustive // Within a document, all else is a scalar.
	case yaml.AliasNode:
		if p.aliasLine == 0 {
			p.aliasLine = n.Line
			defer func() { p.aliasLine = 0 }()
		}
		return p.convert(from.Alias, depth)
	case yaml.SequenceNode:
		n.Shape = List
		n.Items = make([]*Node, 0, len(from.Content))
		for _, item := range from.Content {
			converted, err := p.convert(item, depth+1)
			if err != nil {
				return nil, err
			}
			n.Items = append(n.Items, converted)
		}
		return n, nil
	case yaml.MappingNode:
		n.Shape = Mapping
		return n, p.members(n, from.Content, depth+1)
	default:
		return n, n.setScalar(from)
	}
}

// members converts keys and values. Of merged keys the first wins, and a
// mapping's own keys win over all.
func (p *yamlParser) members(n *Node, pairs []*yaml.Node, depth int) *SyntaxError {
	var merged []*Node
	for i := 0; i+1 < len(pairs); i += 2 {
		key, err := p.convert(pairs[i], depth)
		if err != nil {
			return err
		}
		value, err := p.convert(pairs[i+1], depth)
		switch merge := pairs[i].Value == "<<" && pairs[i].ShortTag() == "!!merge"; {
		case err != nil:
			return err
		case merge && value.Shape == List:
			merged = append(merged, value.Items...)
		case merge:
			merged = append(merged, value)
		case key.Shape == List, key.Shape == Mapping:
			return &SyntaxError{key.Line, "a key must be a string; " + templateHint}
		default:
			n.Members = append(n.Members, Member{key.Scalar, key.Line, value})
		}
	}
	if merged == nil {
		return nil
	}
	taken := map[string]bool{}
	for _, m := range n.Members {
		taken[m.Key] = true
	}
	for _, source := range merged {
		if source.Shape != Mapping {
			return &SyntaxError{source.Line, "<< merges a mapping or a list of mappings, not " + string(source.Shape)}
		}
		first := len(n.Members)
		for _, m := range source.Members {
			if !taken[m.Key] {
				n.Members = append(n.Members, m)
			}
		}
		for _, m := range n.Members[first:] {
			taken[m.Key] = true
		}
	}
	return nil
}

func (n *Node) setScalar(from *yaml.Node) *SyntaxError {
	n.Shape, n.Scalar = String, from.Value
	if from.Style&yaml.TaggedStyle == 0 {
		if from.Style == 0 {
			n.Shape, n.Scalar = Resolve(from.Value)
		}
		return nil
	}
	switch from.ShortTag() {
	case "!!null", "!!bool", "!!int", "!!float":
		n.Shape, n.Scalar = Resolve(from.Value)
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(from.Value), ""))
		if err != nil {
			return &SyntaxError{n.Line, "a !!binary value is not valid base64"}
		}
		n.Scalar = string(data)
	}
	return nil
}

var decimal = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// Resolve types an unquoted scalar by YAML 1.1, as kubectl does: yes is a
// boolean, 0644 is octal, and a date is a string.
func Resolve(plain string) (Shape, string) {
	switch plain {
	case "", "~", "null", "Null", "NULL":
		return Null, ""
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return Boolean, "true"
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return Boolean, "false"
	}
	if !strings.ContainsAny(plain[:1], "+-.0123456789") {
		return String, plain
	}
	digits := strings.ReplaceAll(plain, "_", "")
	if whole, err := strconv.ParseInt(digits, 0, 64); err == nil {
		return Number, strconv.FormatInt(whole, 10)
	}
	if fraction, err := strconv.ParseFloat(digits, 64); err == nil && decimal.MatchString(digits) {
		return Number, strconv.FormatFloat(fraction, 'f', -1, 64)
	}
	return String, plain
}
