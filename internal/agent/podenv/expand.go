package podenv

import (
	"strings"

	"github.com/keelet/keelet/internal/base/podspec"
)

// expand replaces each $(NAME) that lookup knows, in one pass, and each $$ with
// $. Everything else stays as it is written.
func expand(text string, lookup func(name string) (string, bool), cost *account) (string, error) {
	var pieces []string
	for piece := range podspec.Expansion(text, lookup) {
		if err := cost.charge(len(piece)); err != nil {
			return "", err
		}
		pieces = append(pieces, piece)
	}
	return strings.Join(pieces, ""), nil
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
