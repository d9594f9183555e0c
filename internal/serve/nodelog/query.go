package nodelog

import (
	"errors"
	"fmt"
	"net/url"
	"regexp/syntax"
	"strconv"
	"strings"
	"time"
)

// The kubelet's bounds on a query.
const (
	maxServices    = 4
	maxServiceName = 256
	maxTailLines   = 100_000
)

// query names services or one file.
type query struct {
	services, files []string
	filter
}

// filter selects entries of the journal. Its zero value selects all.
type filter struct {
	since, until    *time.Time
	tailLines, boot *int
	pattern         string
}

func parseQuery(values url.Values) (query, error) {
	var errs []error
	q := query{filter: filter{
		since: parameter(values, "sinceTime", "an RFC 3339 time", parseTime, &errs),
		until: parameter(values, "untilTime", "an RFC 3339 time", parseTime, &errs),
		boot:  parameter(values, "boot", "a number", strconv.Atoi, &errs), tailLines: parameter(values, "tailLines", "a number", strconv.Atoi, &errs),
		pattern: values.Get("pattern"),
	}}
	for _, name := range values["query"] {
		if strings.ContainsAny(name, `/\`) {
			q.files = append(q.files, name)
		} else if strings.TrimSpace(name) != "" {
			q.services = append(q.services, name)
		}
	}
	if values.Has("query") && len(q.files)+len(q.services) == 0 {
		errs = append(errs, errors.New("query: may not be empty"))
	}
	return q, errors.Join(errs...)
}

func parseTime(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }

// parameter returns nil for one that is absent, and adds to errs if it is malformed.
func parameter[T any](values url.Values, name, want string, parse func(string) (T, error), errs *[]error) *T {
	text := values.Get(name)
	if text == "" {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		*errs = append(*errs, fmt.Errorf("%s: %q is not %s", name, text, want))
	}
	return &value
}

func (q query) isEmpty() bool { return len(q.services)+len(q.files) == 0 && q.filter == filter{} }

func (q query) validate() error {
	switch {
	case len(q.services)+len(q.files) == 0:
		return errors.New("query: the options need a service")
	case len(q.files) > 0 && len(q.services)+len(q.files) > 1:
		return errors.New("query: a file cannot be combined with another, or with a service")
	case len(q.files) > 0 && q.filter != filter{}:
		return errors.New("query: a file takes no options")
	case len(q.services) > maxServices:
		return fmt.Errorf("query: at most %d services may be named", maxServices)
	case q.since != nil && q.until != nil && q.since.After(*q.until):
		return errors.New("untilTime: must be after sinceTime")
	case q.boot != nil && *q.boot > 0:
		return errors.New("boot: must be 0 for this boot, or negative for an earlier one")
	case q.tailLines != nil && (*q.tailLines < 0 || *q.tailLines > maxTailLines):
		return fmt.Errorf("tailLines: must be from 0 to %d", maxTailLines)
	}
	for _, name := range q.services {
		if len(name) > maxServiceName || strings.ContainsFunc(name, unfitForUnit) {
			return fmt.Errorf("query: a service's name is at most %d letters, digits and -_.:@", maxServiceName)
		}
	}
	if _, err := syntax.Parse(q.pattern, syntax.Perl); err != nil {
		return fmt.Errorf("pattern: %w", err)
	}
	return nil
}

func unfitForUnit(r rune) bool {
	fits := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-_.:@", r)
	return !fits
}
