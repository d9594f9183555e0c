package podenv

import (
	"iter"
	"strings"
)

// expand replaces each $(NAME) that lookup knows, in one pass, and each $$ with
// $. Everything else stays as it is written.
func expand(text string, lookup func(name string) (string, bool), cost *account) (string, error) {
	var pieces []string
	for piece := range piecesOf(text, lookup) {
		if err := cost.charge(len(piece)); err != nil {
			return "", err
		}
		pieces = append(pieces, piece)
	}
	return strings.Join(pieces, ""), nil
}

// piecesOf yields the expansion of a text without copying any of it.
func piecesOf(text string, lookup func(name string) (string, bool)) iter.Seq[string] {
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

// ExpandAll replaces the $(NAME) of each given variable in a command line, and each
// $$ with $. It fails if the result is larger than any program could be given.
func ExpandAll(words []string, variables map[string]string) ([]string, error) {
	return expandAll(words, variables, &account{own: containerEnvLimit, shared: &allowance{limit: containerEnvLimit}})
}

func expandAll(words []string, variables map[string]string, cost *account) ([]string, error) {
	var all []string
	for _, word := range words {
		expanded, err := expand(word, lookupIn(variables), cost)
		if err != nil {
			return nil, err
		}
		all = append(all, expanded)
	}
	return all, nil
}

func lookupIn(variables map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := variables[name]
		return value, ok
	}
}
