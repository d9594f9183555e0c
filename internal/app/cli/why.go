package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/termtext"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/serve/local"
)

const (
	// maxDetailLines bounds what is quoted of one probe's output or one error.
	maxDetailLines = 12
	// maxOutputColumns bounds each line that is quoted from a log.
	maxOutputColumns = 500
)

func whyCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:   "why POD",
		Short: "Explain what a pod is waiting for, why its containers ended, and how long its start took",
		Args:  s.needsPod(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			arg, _ := s.splitArgs(args)
			pod, err := s.pod(cmd.Context(), arg)
			if err != nil {
				return err
			}
			lastOutput := func(exit lifecycle.Exit) string {
				// A run whose log has gone is explained without it.
				output, _ := s.client().LastOutput(cmd.Context(), local.Target{Pod: pod.Pod.UID, Container: exit.Container}, exit.Attempt)
				return output
			}
			_, err = io.WriteString(cmd.OutOrStdout(), explain(pod, lastOutput, time.Now()))
			return err
		},
	}
	s.register(cmd)
	s.registerSelector(cmd)
	return cmd
}

// explanation is the text of `keelet why`, as of one moment.
type explanation struct {
	strings.Builder
	now        time.Time
	pod        *v1.Pod
	lastOutput func(lifecycle.Exit) string
}

func explain(pod local.Pod, lastOutput func(lifecycle.Exit) string, now time.Time) string {
	e := explanation{now: now, pod: pod.Pod, lastOutput: lastOutput}
	e.headline(pod)
	e.waits(pod.Why.Waits)
	e.exits(pod.Why.Exits)
	e.timeline(pod.Why.Timeline)
	return e.String()
}

func (e *explanation) linef(format string, args ...any) {
	e.WriteString(termtext.Line(fmt.Sprintf(format, args...)) + "\n")
}

// quote marks each line, so that a pod's text cannot pass for keelet's.
func (e *explanation) quote(detail string) {
	detail = strings.TrimSpace(detail)
	if detail == "" {
		return
	}
	lines := strings.Split(detail, "\n")
	for _, line := range lines[:min(len(lines), maxDetailLines)] {
		e.WriteString("    | " + termtext.Output(line, false) + "\n")
	}
	if more := len(lines) - maxDetailLines; more > 0 {
		e.linef("    (and %s)", count(more, "more line"))
	}
}

func (e *explanation) headline(pod local.Pod) {
	status, name := pod.Pod.Status, pod.Pod.Namespace+"/"+pod.Pod.Name
	ready := slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
	cause, detail, _ := strings.Cut(pod.Why.Cause, ": ")
	switch {
	case status.Phase == v1.PodSucceeded:
		e.linef("%s has succeeded.", name)
	case status.Phase == v1.PodFailed:
		e.linef("%s has failed.", name)
		if cause != "" && cause != lifecycle.CauseCompleted.String() {
			e.linef("It ended because %s.", cause)
		}
	case cause != "":
		e.linef("%s is stopping, because %s.", name, cause)
	case ready:
		e.linef("%s is running and ready.", name)
	case status.Phase == v1.PodRunning:
		e.linef("%s has started, but is not ready.", name)
	default:
		e.linef("%s has not started yet.", name)
	}
	e.quote(cmp.Or(detail, status.Message))
}

func subject(container string) string {
	if container == "" {
		return "The pod"
	}
	return "Container " + container
}

func (e *explanation) waits(waits []lifecycle.Wait) {
	if len(waits) > 0 {
		e.WriteString("\nWaiting\n")
	}
	for _, wait := range waits {
		sentence := fmt.Sprintf("  %s is waiting to %s", subject(wait.Container), wait.To)
		sentence += e.probe(wait.Container, wait.Probe)
		if !wait.Since.IsZero() {
			sentence += ", since " + e.moment(wait.Since)
		}
		if !wait.Until.IsZero() {
			sentence += ", until " + e.moment(wait.Until)
		}
		e.linef("%s.", sentence)
		e.quote(wait.Detail)
	}
}

func (e *explanation) exits(exits []lifecycle.Exit) {
	if len(exits) > 0 {
		e.WriteString("\nEnded\n")
	}
	for _, exit := range exits {
		sentence := fmt.Sprintf("  %s (run %d) ended with code %d", subject(exit.Container), exit.Attempt+1, exit.Code)
		if exit.Reason != "" && exit.Reason != "Completed" && exit.Reason != "Error" {
			sentence += " (" + exit.Reason + ")"
		}
		if !exit.At.IsZero() {
			sentence += " at " + e.moment(exit.At)
		}
		e.linef("%s: %s%s.", sentence, exit.Explanation, e.probe(exit.Container, exit.Probe))
		e.quote(exit.Detail)
		if exit.Code != 0 || exit.Reason == "OOMKilled" || exit.Probe != nil {
			e.output(exit)
		}
	}
}

// output quotes the end of a failed run's log, unless its termination message has that.
func (e *explanation) output(exit lifecycle.Exit) {
	output := strings.TrimSpace(e.lastOutput(exit))
	if strings.HasSuffix(strings.TrimSpace(exit.Detail), output) {
		return
	}
	e.linef("    Its last output:")
	for line := range strings.SplitSeq(output, "\n") {
		line = termtext.Output(line, false)
		if utf8.RuneCountInString(line) > maxOutputColumns {
			line = fmt.Sprintf("%.*s…", maxOutputColumns, line)
		}
		e.WriteString("    | " + line + "\n")
	}
}

// probe says in brackets what a probe does. It returns "" for none.
func (e *explanation) probe(container string, probe *v1.Probe) string {
	if probe == nil {
		return ""
	}
	switch {
	case probe.HTTPGet != nil:
		get := probe.HTTPGet
		return fmt.Sprintf(" (%s GET %s on %s)", cmp.Or(get.Scheme, v1.URISchemeHTTP), cmp.Or(get.Path, "/"), e.port(container, get.Host, get.Port))
	case probe.TCPSocket != nil:
		return fmt.Sprintf(" (TCP to %s)", e.port(container, probe.TCPSocket.Host, probe.TCPSocket.Port))
	case probe.GRPC != nil && ptr.Deref(probe.GRPC.Service, "") != "":
		return fmt.Sprintf(" (gRPC service %s on port %d)", *probe.GRPC.Service, probe.GRPC.Port)
	case probe.GRPC != nil:
		return fmt.Sprintf(" (gRPC on port %d)", probe.GRPC.Port)
	case probe.Exec != nil && len(probe.Exec.Command) > 0:
		return fmt.Sprintf(" (running %s)", probe.Exec.Command[0])
	}
	return ""
}

func (e *explanation) port(container, host string, port intstr.IntOrString) string {
	text := "port " + port.String()
	for _, c := range podspec.Containers(e.pod) {
		named := slices.IndexFunc(c.Ports, func(p v1.ContainerPort) bool { return p.Name == port.String() })
		if c.Name == container && named >= 0 {
			text = fmt.Sprintf("port %d, named %s", c.Ports[named].ContainerPort, port.String())
		}
	}
	if host != "" {
		text += ", at " + host
	}
	return text
}

func (e *explanation) timeline(spans []lifecycle.Span) {
	if len(spans) == 0 {
		return
	}
	spans = slices.SortedStableFunc(slices.Values(spans), func(a, b lifecycle.Span) int { return a.Began.Compare(b.Began) })
	e.linef("")
	e.linef("Timeline, from %s", e.moment(spans[0].Began))
	rows := [][]string{{"AT", "TOOK", "CONTAINER", "TO"}}
	for _, span := range spans {
		rows = append(rows, []string{"+" + brief(span.Began.Sub(spans[0].Began)), brief(span.Took), cmp.Or(span.Container, "-"), span.Step})
	}
	_ = (&table{indent: "  "}).print(e, rows) // A Builder cannot fail.
}

// moment gives the time of day, and how far that is from now.
func (e *explanation) moment(t time.Time) string {
	layout, gap := time.TimeOnly, t.Sub(e.now)
	if gap.Abs() > 12*time.Hour {
		layout = time.DateTime
	}
	clock, span := t.In(e.now.Location()).Format(layout), duration.HumanDuration(gap.Abs().Round(time.Second))
	if gap > 0 {
		return fmt.Sprintf("%s (in %s)", clock, span)
	}
	return fmt.Sprintf("%s (%s ago)", clock, span)
}

func brief(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%dms", d.Round(time.Millisecond).Milliseconds())
	}
	return d.Round(10 * time.Millisecond).String()
}
