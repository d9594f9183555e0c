package yaml

import "strings"

// countEntries counts the items of lists and the fields of mappings in YAML or JSON.
// The YAML library builds a whole document before anything can look at it, at some
// hundred bytes for each value, so a limit on them must be applied to the text.
func countEntries(source string) int {
	c := entryCounter{parent: -1}
	for line := range strings.Lines(otherLineEnds.Replace(source)) {
		c.line(strings.TrimSuffix(line, "\n"))
	}
	return c.entries
}

var otherLineEnds = strings.NewReplacer("\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// entryCounter knows just enough of YAML to tell structure from the text of strings.
type entryCounter struct {
	entries int
	// brackets is the depth in flow collections.
	brackets int
	// quote is the one that an open string began with, or zero.
	quote byte
	// inText is set within a string without quotes. Outside brackets it goes on for as
	// long as lines are indented beyond parent, the column of the last key or dash.
	inText bool
	parent int
}

func isBlankAt(line string, i int) bool { return i >= len(line) || line[i] == ' ' || line[i] == '\t' }

func (c *entryCounter) line(line string) {
	if (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) && isBlankAt(line, 3) {
		*c, line = entryCounter{entries: c.entries, parent: -1}, line[3:]
	}
	if c.brackets == 0 && c.quote == 0 {
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		if indent == len(line) || c.inText && indent > c.parent || line[0] == '%' {
			return
		}
		c.inText = false
	}
	// start is the column of the value that is being read, which may turn out to be a key.
	for i, start := 0, -1; i < len(line); i++ {
		switch b := line[i]; {
		case c.quote != 0:
			if b == '\\' && c.quote == '"' {
				i++
			} else if b == c.quote {
				c.quote = 0
			}
		case isBlankAt(line, i):
		case b == '#' && (!c.inText || i == 0 || isBlankAt(line, i-1)):
			return
		case c.brackets > 0 && c.flowIndicator(line, i):
			c.inText = false
		case c.brackets == 0 && isBlankAt(line, i+1) && (b == ':' || !c.inText && (b == '-' || b == '?')):
			c.entries++
			if c.parent = i; start >= 0 {
				c.parent = start
			}
			c.inText, start = false, -1
		case !c.inText:
			if start < 0 {
				start = i
			}
			i = c.startValue(line, i)
		}
	}
}

// flowIndicator takes in a character within brackets, and reports whether it is structure.
func (c *entryCounter) flowIndicator(line string, i int) bool {
	switch line[i] {
	case '[', '{':
		c.brackets++
		c.entries++
	case ']', '}':
		c.brackets--
	case ',':
		c.entries++
	case ':':
		return !c.inText || isBlankAt(line, i+1)
	default:
		return line[i] == '?' && !c.inText
	}
	return true
}

// startValue takes in a value's first character, and returns the index of the last that it has used.
func (c *entryCounter) startValue(line string, i int) int {
	switch line[i] {
	case '"', '\'':
		c.quote = line[i]
	case '[', '{':
		c.brackets++
		c.entries++
	case '&', '!': // An anchor or a tag comes before the value.
		for !isBlankAt(line, i+1) && (c.brackets == 0 || !strings.ContainsRune(",[]{}", rune(line[i+1]))) {
			i++
		}
	default: // This includes a block of text, whose lines end as a plain string's do.
		c.inText = true
	}
	return i
}
