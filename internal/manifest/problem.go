package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Severity says how much a problem matters.
type Severity string

// The severities.
const (
	// Error: the object is not used.
	Error Severity = "error"
	// Warning: the object is used, but may not do what was meant.
	Warning Severity = "warning"
	// Note: keelet does something other than a cluster would.
	Note Severity = "note"
)

// Problem is one finding. It never holds a Secret's value, but may hold any
// other text of the file, control characters included.
type Problem struct {
	Severity Severity
	File     string
	// Line, Object and Field are zero where they do not apply.
	Line          int
	Object, Field string
	Cause         string
}

// Place returns file:line.
func (p Problem) Place() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Detail returns the object, the field and the cause.
func (p Problem) Detail() string { return joinParts(p.Object, p.Field, p.Cause) }

// String has the form of a compiler's message, which editors can follow.
func (p Problem) String() string { return joinParts(p.Place(), string(p.Severity), p.Detail()) }

func joinParts(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// Problems is a list of findings.
type Problems []Problem

// Count returns the number of problems of one severity.
func (ps Problems) Count(severity Severity) int {
	n := 0
	for _, p := range ps {
		if p.Severity == severity {
			n++
		}
	}
	return n
}

// Sort puts the problems in order of file and line.
func (ps Problems) Sort() {
	slices.SortStableFunc(ps, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
}

// Since returns the problems that an earlier list lacks. One that has only moved
// to another line is not new.
func (ps Problems) Since(earlier Problems) Problems {
	known := make(map[Problem]bool, len(earlier))
	for _, p := range earlier {
		p.Line = 0
		known[p] = true
	}
	return slices.DeleteFunc(slices.Clone(ps), func(p Problem) bool {
		p.Line = 0
		return known[p]
	})
}
