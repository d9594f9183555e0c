package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxProblems bounds the report on one object.
const maxProblems = 200

// checker gathers the problems of one object while it is decoded and validated.
type checker struct {
	object   *Object
	static   bool
	problems Problems
	// unread and misspelt hold the fields that lack their value because of an
	// error that was reported already. Validation says no more about them.
	unread, misspelt map[path]bool
	// confidential is set for a document that may hold secrets, and hidden then has the
	// paths to show in place of some others.
	confidential bool
	hidden       map[path]path
}

func newChecker(object *Object, static bool) *checker {
	return &checker{object: object, static: static, unread: map[path]bool{}, misspelt: map[path]bool{}, hidden: map[path]path{}}
}

// isFull reports whether no further problem of a severity would change the report.
func (c *checker) isFull(severity Severity) bool {
	return len(c.problems) > maxProblems && (severity != Error || c.problems[maxProblems].Severity == Error)
}

func (c *checker) add(severity Severity, at path, format string, args ...any) {
	switch count := len(c.problems); {
	case count < maxProblems:
		c.problems = append(c.problems, c.conceal(c.object.Problemf(severity, string(at), format, args...)))
	case count == maxProblems:
		c.problems = append(c.problems, c.conceal(c.object.Problemf(severity, "", "has more than %d problems; the rest are not listed", maxProblems)))
	case severity == Error:
		c.problems[maxProblems].Severity = Error
	}
}

// rejectf reports a field that could not be read.
func (c *checker) rejectf(at path, format string, args ...any) {
	c.unread[at] = true
	c.add(Error, at, format, args...)
}

// strictf reports what kubectl rejects and the kubelet lets pass.
func (c *checker) strictf(at path, format string, args ...any) {
	if c.static {
		c.add(Warning, at, format, args...)
	} else {
		c.add(Error, at, format, args...)
	}
}

// errorf reports an invalid value.
func (c *checker) errorf(at path, format string, args ...any) {
	if c.isFull(Error) {
		return
	}
	for p := at; p != ""; p = path(parent(string(p))) {
		if _, present := c.object.lines[string(p)]; c.unread[p] || c.misspelt[p] && !present {
			return
		}
	}
	c.add(Error, at, format, args...)
}

// rule is one of apimachinery's checks of a string.
type rule func(string) []string

// optional applies a rule to a value that may be empty.
func (c *checker) optional(at path, value string, r rule) {
	if value == "" || c.isFull(Error) {
		return
	}
	for _, cause := range r(value) {
		// The regular expression that follows helps few readers.
		cause, _, _ = strings.Cut(cause, " (e.g. ")
		cause, _, _ = strings.Cut(cause, " (regex used")
		c.errorf(at, "%s is invalid: %s", c.quote(value), cause)
	}
}

func (c *checker) required(at path, value string, rules ...rule) {
	if value == "" {
		c.errorf(at, "required")
	}
	for _, r := range rules {
		c.optional(at, value, r)
	}
}

// ifSet applies a rule to a field that may be absent, but not empty.
func ifSet[T ~string](c *checker, at path, value *T, r rule) {
	if value == nil {
		return
	}
	if *value == "" {
		c.errorf(at, "must not be empty; leave the field out")
	}
	c.optional(at, string(*value), r)
}

func noLongerThan(limit int) rule {
	return func(value string) []string {
		if len(value) > limit {
			return []string{fmt.Sprintf("must have at most %d characters", limit)}
		}
		return nil
	}
}

func (c *checker) between(at path, value, low, high int64) {
	if value < low || value > high {
		c.errorf(at, "must be from %d to %d, not %d", low, high, value)
	}
}

func (c *checker) atLeast(at path, value, low int64) {
	if value < low {
		c.errorf(at, "must be %d or more, not %d", low, value)
	}
}

// unique reports a value that the set has seen before.
func (c *checker) unique(at path, value string, seen map[string]path) {
	if first, repeated := seen[value]; repeated && value != "" {
		c.errorf(at, "%s is already used on line %d", c.quote(value), c.object.lineOf(string(first)))
		return
	}
	seen[value] = at
}

// among is the rule for an enumeration.
func among[T ~string](allowed ...T) rule {
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	return func(value string) []string {
		if slices.Contains(names, value) {
			return nil
		}
		return []string{"must be one of " + strings.Join(names, ", ") + suggestion(value, names)}
	}
}

func suggestion(word string, candidates []string) string {
	if likely := Nearest(word, candidates); likely != "" {
		return fmt.Sprintf("; did you mean %q?", likely)
	}
	return ""
}

// exactlyOne checks a struct whose pointer fields are alternatives.
func (c *checker) exactlyOne(at path, union any) {
	fields := jsonFields(reflect.ValueOf(union))
	maps.DeleteFunc(fields, func(_ string, v reflect.Value) bool { return v.Kind() != reflect.Pointer })
	names := slices.Sorted(maps.Keys(fields))
	set := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return fields[name].IsNil() })
	switch {
	case len(set) > 1:
		c.errorf(at, "may have only one of %s", strings.Join(set, ", "))
	case len(set) == 0 && !slices.ContainsFunc(names, func(name string) bool { return c.misspelt[at.field(name)] }):
		c.errorf(at, "needs one of %s", strings.Join(names, ", "))
	}
}

func deref[T any](p *T) T {
	if p == nil {
		var zero T
		return zero
	}
	return *p
}
