package podenv

import "strings"

// Expand replaces each $(NAME) that lookup knows, in one pass, and each $$ with
// $. Everything else stays as it is written.
func Expand(text string, lookup func(name string) (string, bool)) string {
	if !strings.Contains(text, "$") {
		return text
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		if name, rest, closed := strings.Cut(after, ")"); closed && strings.HasPrefix(name, "(") {
			value, known := lookup(name[1:])
			if !known {
				value = "$" + name + ")"
			}
			out.WriteString(value)
			text = rest
			continue
		}
		out.WriteByte('$')
		text = strings.TrimPrefix(after, "$")
	}
}

// ExpandAll applies [Expand] to each word, with the given variables.
func ExpandAll(words []string, variables map[string]string) []string {
	var expanded []string
	for _, word := range words {
		expanded = append(expanded, Expand(word, lookupIn(variables)))
	}
	return expanded
}

func lookupIn(variables map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := variables[name]
		return value, ok
	}
}
