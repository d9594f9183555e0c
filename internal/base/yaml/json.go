package yaml

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// jsonParser reads a stream of JSON values. YAML would do for most, but lacks
// streams without markers and the escapes for surrogate pairs.
type jsonParser struct {
	decoder *json.Decoder
	source  string
	// line is that of the byte at offset.
	offset, line int
}

func parseJSON(s section) ([]*Node, *SyntaxError) {
	p := jsonParser{decoder: json.NewDecoder(strings.NewReader(s.text)), source: s.text, line: s.before + 1}
	p.decoder.UseNumber()
	var documents []*Node
	// The caller refuses more documents than that.
	for end := len(strings.TrimRightFunc(s.text, unicode.IsSpace)); p.offset < end && len(documents) <= MaxDocuments; {
		document, err := p.value(1)
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return documents, nil
}

func (p *jsonParser) token() (json.Token, *SyntaxError) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.source[p.offset:end], "\n")
	p.offset = end
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, &SyntaxError{p.line, "invalid JSON: the text ends too early"}
	case err != nil:
		return nil, &SyntaxError{p.line, "invalid JSON: " + withoutCharacters(err.Error())}
	}
	return token, nil
}

func (p *jsonParser) value(depth int) (*Node, *SyntaxError) {
	if depth > MaxDepth {
		return nil, tooDeep(p.line)
	}
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	n := &Node{Shape: Null, Line: p.line}
	switch token := token.(type) {
	case bool:
		n.Shape, n.Scalar = Boolean, strconv.FormatBool(token)
	case json.Number:
		n.Shape, n.Scalar = Number, token.String()
	case string:
		n.Shape, n.Scalar = String, token
	case json.Delim:
		n.Shape = List
		if token == '{' {
			n.Shape = Mapping
		}
		return n, p.children(n, depth+1)
	}
	return n, nil
}

func (p *jsonParser) children(n *Node, depth int) *SyntaxError {
	for p.decoder.More() {
		child, err := p.value(depth)
		if err != nil {
			return err
		}
		if n.Shape == List {
			n.Items = append(n.Items, child)
			continue
		}
		value, err := p.value(depth)
		if err != nil {
			return err
		}
		n.Members = append(n.Members, Member{child.Scalar, child.Line, value})
	}
	_, err := p.token()
	return err
}
