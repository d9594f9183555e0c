package manifest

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

func parseJSON(s section) ([]*node, *syntaxError) {
	p := jsonParser{decoder: json.NewDecoder(strings.NewReader(s.text)), source: s.text, line: s.before + 1}
	p.decoder.UseNumber()
	var documents []*node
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

func (p *jsonParser) token() (json.Token, *syntaxError) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.source[p.offset:end], "\n")
	p.offset = end
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, &syntaxError{p.line, "invalid JSON: the text ends too early"}
	case err != nil:
		return nil, &syntaxError{p.line, "invalid JSON: " + withoutCharacters(err.Error())}
	}
	return token, nil
}

func (p *jsonParser) value(depth int) (*node, *syntaxError) {
	if depth > MaxDepth {
		return nil, tooDeep(p.line)
	}
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	n := &node{shape: null, line: p.line}
	switch token := token.(type) {
	case bool:
		n.shape, n.scalar = boolean, strconv.FormatBool(token)
	case json.Number:
		n.shape, n.scalar = number, token.String()
	case string:
		n.shape, n.scalar = text, token
	case json.Delim:
		n.shape = list
		if token == '{' {
			n.shape = mapping
		}
		return n, p.children(n, depth+1)
	}
	return n, nil
}

func (p *jsonParser) children(n *node, depth int) *syntaxError {
	for p.decoder.More() {
		child, err := p.value(depth)
		if err != nil {
			return err
		}
		if n.shape == list {
			n.items = append(n.items, child)
			continue
		}
		value, err := p.value(depth)
		if err != nil {
			return err
		}
		n.members = append(n.members, member{child.scalar, child.line, value})
	}
	_, err := p.token()
	return err
}
