package display

import (
	"regexp"
	"slices"
	"strings"
)

// maxTroubles bounds what is remembered of one pod.
const maxTroubles = 100

// incidental matches what differs between two tries that failed for one cause: IDs,
// clock times, fine durations, local ports and temporary names.
var incidental = regexp.MustCompile(`\d\d:\d\d:\d\d[.\d]*|\d+\.\d+[nµm]?s\b|[0-9a-f]{12,}|:\d+->|\d{6,}`)

// troubles holds the causes that have been shown for one pod.
type troubles []trouble

type trouble struct {
	// container is empty for a trouble of the whole pod.
	container, cause string
}

// add reports whether a cause is new. An event, a status and a back-off give one cause
// with different words in front.
func (ts *troubles) add(container, message string) bool {
	message = strings.TrimSpace(message)
	added := trouble{container, incidental.ReplaceAllString(message, "#")}
	if slices.ContainsFunc(*ts, added.repeats) {
		return false
	}
	*ts = append((*ts)[max(0, len(*ts)+1-maxTroubles):], added)
	return true
}

func (t trouble) repeats(earlier trouble) bool {
	related := t.container == earlier.container || t.container == "" || earlier.container == ""
	return related && (strings.HasSuffix(t.cause, earlier.cause) || strings.HasSuffix(earlier.cause, t.cause))
}

// forget lets the troubles of a container, or of the pod, be shown again.
func (ts *troubles) forget(container string) {
	*ts = slices.DeleteFunc(*ts, func(t trouble) bool { return t.container == container })
}
