package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// loggedCause is a line of the log, without the parts that change from one try to the next.
type loggedCause struct {
	line Log
	// last is when it last occurred.
	last Instant
}

// log emits a line unless its cause has occurred within backOffResetTime. That is longer than
// any back-off, so a cause that lasts is logged once.
func (p *Pod) log(c *container, reason, message string) {
	line := Log{Reason: reason, Message: clip(message, maxDetail)}
	if c != nil {
		line.Container = c.name
	}
	cause := line
	cause.Message = withoutLongNumbers(line.Message)

	p.logged = slices.DeleteFunc(p.logged, func(l loggedCause) bool { return p.now.Mono.Sub(l.last) > backOffResetTime })
	if i := slices.IndexFunc(p.logged, func(l loggedCause) bool { return l.line == cause }); i >= 0 {
		p.logged = slices.Delete(p.logged, i, i+1)
	} else {
		p.emit(line)
	}
	// Bound the memory by dropping the oldest cause, which comes first.
	if len(p.logged) >= 8*(len(p.containers)+1) {
		p.logged = slices.Delete(p.logged, 0, 1)
	}
	p.logged = append(p.logged, loggedCause{cause, p.now.Mono})
}

// withoutLongNumbers drops each long number, decimal or hexadecimal, such as a sandbox's ID,
// a client's port or a temporary name. Exit codes and HTTP statuses are shorter.
func withoutLongNumbers(text string) string {
	var kept strings.Builder
	for text != "" {
		n := len(text) - len(strings.TrimLeft(text, "0123456789abcdef"))
		word := text[:max(n, 1)]
		if n < 4 || !strings.ContainsAny(word, "0123456789") {
			kept.WriteString(word)
		}
		text = text[len(word):]
	}
	return kept.String()
}

// logExit logs the end of a run, unless it succeeded or was stopped through no fault of its own.
func (p *Pod) logExit(c *container, r *run) {
	crashed := r.Outcome.Code != 0 && !r.stopRequested()
	if crashed || r.Outcome.Reason == reasonOOM || r.Stop.Cause.countsAsFailure() {
		p.log(c, cmp.Or(r.Outcome.Reason, reasonError), fmt.Sprintf("Container %s ended with code %d: %s", c.name, r.Outcome.Code, r.explanation()))
	}
}

// logFailedProbe logs a probe that has reached its threshold. A command's output is the
// container's own, and is left out.
func (p *Pod) logFailedProbe(c *container, a Probe, output string) {
	message := fmt.Sprintf("%s probe failed", a.Kind)
	if a.Probe.Exec == nil {
		message += ": " + output
	}
	p.log(c, "Unhealthy", message)
}
