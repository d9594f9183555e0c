package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	// summaryShare is the part of a terminal's height that the summary may take.
	summaryShare = 3
	// maxSummaryName is the widest that a name is shown.
	maxSummaryName = 30
	columnGap      = 3
)

// entry is a workload in the summary, or a Service that has URLs and no workload.
type entry struct {
	name, count, state string
	style              style
	urls               []string
}

// Summary shows the workloads under the output, if the terminal has room. A lone Pod needs none.
func (d *Display) Summary(application local.Application) {
	var entries []entry
	if all := application.Workloads; len(all) > 1 || len(all) == 1 && all[0].Kind != "Pod" || len(application.URLs) > 0 {
		entries = d.entries(application)
	}
	d.console.setSummary(entries)
}

func (d *Display) entries(application local.Application) (entries []entry) {
	owners, names := map[types.UID]int{}, map[string]int{}
	for _, w := range application.Workloads {
		names[w.Namespace+"/"+w.Name]++
	}
	for i, w := range application.Workloads {
		e := d.entryOf(w)
		if names[w.Namespace+"/"+w.Name] > 1 {
			e.name += " (" + w.Kind + ")"
		}
		entries = append(entries, e)
		for _, pod := range w.Pods {
			owners[pod.UID] = i
		}
	}
	for _, service := range application.Services {
		urls := application.URLsOf(service)
		if len(urls) == 0 {
			continue
		}
		if len(service.Endpoints) == 0 {
			entries = append(entries, entry{name: "svc/" + service.Name, state: "NoEndpoints", style: caution, urls: urls})
		} else if i, known := owners[service.Endpoints[0].UID]; known {
			entries[i].urls = append(entries[i].urls, urls...)
		}
	}
	return entries
}

func (d *Display) entryOf(w workloads.Status) entry {
	e := entry{name: w.Name, count: fmt.Sprintf("%d/%d", w.Ready, w.Wanted), state: string(w.Condition), style: good}
	if w.Namespace != d.config.Namespace {
		e.name = w.Namespace + "/" + w.Name
	}
	if w.Kind == "CronJob" || w.Kind == "Pod" && w.Condition == workloads.Complete {
		e.count = ""
	} else if w.Job != nil {
		e.count = fmt.Sprintf("%d/%d", w.Job.Succeeded, w.Job.Completions)
	}
	switch {
	case w.Condition == workloads.Failed:
		e.style = bad
	case !w.Condition.Settled():
		e.style = caution
	}
	if w.Condition == workloads.Progressing {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, pod := range w.Pods {
			if reason := d.troubles[pod.UID]; reason != "" && !pod.Terminating && !pod.Finished {
				e.state, e.style = reason, bad
			}
		}
	}
	return e
}

// troubleOf returns why a container cannot run, or "" if each runs or merely has not started yet.
func troubleOf(status *v1.PodStatus) string {
	for _, s := range containerStatuses(status) {
		if w := s.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			return w.Reason
		}
	}
	return ""
}

// span is a piece of a line in one style.
type span struct {
	text  string
	style style
}

// layOut gives each entry with URLs a line, and puts the others in columns. If that takes more than
// the room, the workloads that are well go first.
func layOut(entries []entry, width, room int) [][]span {
	if len(entries) == 0 || room < 1 {
		return nil
	}
	urgency := func(e entry) int { return 2*slices.Index([]style{good, caution, bad}, e.style) + min(len(e.urls), 1) }
	byUrgency := make([]int, len(entries))
	for i := range byUrgency {
		byUrgency[i] = i
	}
	slices.SortStableFunc(byUrgency, func(a, b int) int { return cmp.Compare(urgency(entries[b]), urgency(entries[a])) })
	// No cell is narrower than its gap, which bounds the tries however many workloads there are.
	for shown := min(len(entries), (room-1)*max(1, width/columnGap)); ; shown-- {
		var chosen []entry
		for _, i := range slices.Sorted(slices.Values(byUrgency[:shown])) {
			chosen = append(chosen, entries[i])
		}
		if lines := rows(chosen, width); len(lines) < room {
			return append([][]span{heading(entries, len(entries)-shown, width)}, lines...)
		}
	}
}

func heading(entries []entry, hidden, width int) []span {
	counts := map[style]int{}
	for _, e := range entries {
		counts[e.style]++
	}
	text := fmt.Sprintf("── %d of %d ready ", counts[good], len(entries))
	if counts[bad] > 0 {
		text += fmt.Sprintf("· %d failing ", counts[bad])
	}
	if hidden > 0 {
		text += fmt.Sprintf("· %d not shown ", hidden)
	}
	return []span{{text + strings.Repeat("─", max(0, width-len([]rune(text)))), faint}}
}

func rows(entries []entry, width int) (lines [][]span) {
	var nameWidth, countWidth, stateWidth int
	for _, e := range entries {
		nameWidth, countWidth, stateWidth = max(nameWidth, min(len(e.name), maxSummaryName)), max(countWidth, len(e.count)), max(stateWidth, len(e.state))
	}
	cell := func(e entry) []span {
		name := e.name
		if len(name) > maxSummaryName { // A chart's names differ at their ends.
			name = "…" + name[len(name)-maxSummaryName+1:]
		}
		return []span{{fmt.Sprintf("%-*s %*s ", nameWidth, name, countWidth, e.count), plain}, {e.state, e.style}}
	}
	gapAfter := func(e entry) span { return span{strings.Repeat(" ", stateWidth-len(e.state)+columnGap), plain} }
	cellWidth := nameWidth + countWidth + stateWidth + 2 + columnGap
	plainEntries := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return len(e.urls) > 0 })
	for row := range slices.Chunk(plainEntries, max(1, (width+columnGap)/cellWidth)) {
		var line []span
		for _, e := range row {
			line = append(append(line, cell(e)...), gapAfter(e))
		}
		lines = append(lines, line[:len(line)-1])
	}
	for _, e := range entries {
		if len(e.urls) == 0 {
			continue
		}
		// A URL is of use only whole, so one that does not fit goes to the next line.
		line, used := append(cell(e), gapAfter(e)), cellWidth
		for _, url := range e.urls {
			if used+len(url) > width {
				lines, line, used = append(lines, line), []span{{"  ", plain}}, 2
			}
			line, used = append(line, span{url + " ", plain}), used+len(url)+1
		}
		lines = append(lines, line)
	}
	return lines
}
