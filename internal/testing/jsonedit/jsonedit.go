// Package jsonedit lets a fuzzer change the structure of a JSON document. Changes of single bytes
// mostly break the syntax, and so seldom reach the code behind the decoder.
package jsonedit

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// maxEdits bounds the growth of a document, since a copy can double it.
const maxEdits = 8

// replacements are the values that decoders and their callers most often mishandle.
var replacements = []string{
	`null`, `{}`, `[]`, `[null]`, `[{}]`, `""`, `"x"`, `"../x"`, `"100%"`, `true`, `false`,
	`0`, `1`, `2`, `3`, `4`, `-1`, `2147483647`, `4294967295`, `9223372036854775807`,
}

// place is one value of a document.
type place struct {
	value any
	// replace puts any number of values there. A member of an object takes the first.
	replace func(values ...any)
}

// Apply makes an edit for each four bytes: two choose a value, and two what replaces it. That is
// one of some fixed values, another of the document's, nothing, or in a list two of itself.
// A document that is not JSON is returned as it is.
func Apply(document, edits []byte) []byte {
	for edit := range slices.Chunk(edits[:min(len(edits), 4*maxEdits)], 4) {
		root, ok := decode(document)
		places := appendPlaces(nil, root, func(values ...any) { root = values[0] })[1:]
		if !ok || len(edit) < 4 || len(places) == 0 {
			break
		}
		index := (int(edit[0])<<8 | int(edit[1])) % len(places)
		switch at, choice := places[index], int(edit[2])%(len(replacements)+6); {
		case choice < len(replacements):
			at.replace(json.RawMessage(replacements[choice]))
		case choice < len(replacements)+3:
			at.replace()
		case choice == len(replacements)+3:
			at.replace(at.value, at.value)
		default:
			at.replace(json.RawMessage(encode(places[(index+int(edit[3]))%len(places)].value)))
		}
		document = encode(root)
	}
	return document
}

func decode(document []byte) (value any, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err == nil
}

func encode(value any) []byte {
	text, _ := json.Marshal(value) // What was decoded can be encoded.
	return text
}

// appendPlaces adds a value and all below it, in a fixed order.
func appendPlaces(places []place, value any, replace func(...any)) []place {
	places = append(places, place{value, replace})
	switch container := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(container)) {
			places = appendPlaces(places, container[key], func(values ...any) {
				if delete(container, key); len(values) > 0 {
					container[key] = values[0]
				}
			})
		}
	case []any:
		for i, item := range container {
			places = appendPlaces(places, item, func(values ...any) { replace(slices.Concat(container[:i], values, container[i+1:])) })
		}
	}
	return places
}
