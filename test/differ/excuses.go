package differ

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	// excusesPage has the one list of the differences that are meant, under excusesHeading.
	excusesPage    = "docs/compatibility.md"
	excusesHeading = "## Differences that the comparison excuses"
	// ociExcusesHeading has those that only the backend oci may show.
	ociExcusesHeading = "## Differences of the backend oci"
)

// excuses are patterns of signed paths. In a pattern, ± stands for any sign, * for any text and {a,b} for either.
type excuses []*regexp.Regexp

var codeSpan = regexp.MustCompile("`([^`]+)`")

// readExcuses takes the patterns from the table under the heading. They are the code spans
// that begin with a sign in the last column; the other columns give the reason.
func readExcuses(page, heading string) (all excuses, _ error) {
	_, section, found := strings.Cut(page, heading+"\n")
	if !found {
		return nil, fmt.Errorf("there is no heading %q", heading)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		cells := strings.Split(strings.TrimSpace(line), "|")
		if len(cells) < 4 {
			continue
		}
		last := len(cells) - 2
		for _, span := range codeSpan.FindAllStringSubmatch(cells[last], -1) {
			if strings.IndexAny(span[1], "+-~±") != 0 {
				continue
			}
			if slices.ContainsFunc(cells[1:last], func(cell string) bool { return strings.TrimSpace(cell) == "" }) {
				return nil, errors.New("no reason is given for " + span[0])
			}
			pattern, err := compileExcuse(span[1])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", span[0], err)
			}
			all = append(all, pattern)
		}
	}
	return all, nil
}

func compileExcuse(pattern string) (*regexp.Regexp, error) {
	wildcards := strings.NewReplacer(`\*`, ".*", "±", "[-+~]", `\{`, "(?:", ",", "|", `\}`, ")")
	return regexp.Compile("^(?:" + wildcards.Replace(regexp.QuoteMeta(pattern)) + ")$")
}

// unexcused returns the differences that no pattern covers.
func (e excuses) unexcused(differences []difference) []difference {
	return slices.DeleteFunc(differences, func(d difference) bool {
		signed := d.signed()
		return slices.ContainsFunc(e, func(pattern *regexp.Regexp) bool { return pattern.MatchString(signed) })
	})
}
