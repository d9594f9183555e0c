package display

import (
	"regexp"
	"slices"
	"strings"
)

// maxProblems bounds what is remembered of one pod.
const maxProblems = 100

// incidental matches what differs between two tries that failed for one cause: IDs,
// clock times, fine durations, local ports and temporary names.
var incidental = regexp.MustCompile(`\d\d:\d\d:\d\d[.\d]*|\d+\.\d+[nµm]?s\b|[0-9a-f]{12,}|:\d+->|\d{6,}`)

// problems holds the causes that have been shown for one pod.
type problems []problem

type problem struct {
	// container is empty for a problem of the whole pod.
	container, cause string
}

// add reports whether a cause is new. An event, a status and a back-off give one cause
// with different words in front.
func (ps *problems) add(container, message string) bool {
	message = strings.TrimSpace(message)
	added := problem{container, incidental.ReplaceAllString(message, "#")}
	if slices.ContainsFunc(*ps, added.repeats) {
		return false
	}
	*ps = append((*ps)[max(0, len(*ps)+1-maxProblems):], added)
	return true
}

func (p problem) repeats(earlier problem) bool {
	related := p.container == earlier.container || p.container == "" || earlier.container == ""
	return related && (strings.HasSuffix(p.cause, earlier.cause) || strings.HasSuffix(earlier.cause, p.cause))
}

// forget lets the problems of a container, or of the pod, be shown again.
func (ps *problems) forget(container string) {
	*ps = slices.DeleteFunc(*ps, func(p problem) bool { return p.container == container })
}
