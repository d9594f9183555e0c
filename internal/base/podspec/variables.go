package podspec

import (
	"iter"
	"slices"
	"strings"
)

// Expansion yields the pieces of a text with each $(NAME) that lookup knows replaced, and each $$
// with $. It copies none of the text.
func Expansion(text string, lookup func(name string) (string, bool)) iter.Seq[string] {
	return func(yield func(string) bool) {
		// Knowing where the last ")" is keeps a text with many unclosed "$(" from taking quadratic time.
		afterLast := len(text) - strings.LastIndexByte(text, ')') - 1
		for {
			before, after, found := strings.Cut(text, "$")
			if !yield(before) || !found {
				return
			}
			piece := "$"
			text = strings.TrimPrefix(after, "$")
			if strings.HasPrefix(after, "(") && len(after) > afterLast {
				var name string
				var known bool
				name, text, _ = strings.Cut(after[1:], ")")
				if piece, known = lookup(name); !known {
					piece = "$(" + name + ")"
				}
			}
			if !yield(piece) {
				return
			}
		}
	}
}

// VariablesIn returns the names that a text refers to, sorted.
func VariablesIn(text string) (names []string) {
	note := func(name string) (string, bool) {
		names = append(names, name)
		return "", true
	}
	Expansion(text, note)(func(string) bool { return true })
	slices.Sort(names)
	return slices.Compact(names)
}
