package sim

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/statussync"
)

func (c *call) String() string {
	_, text, _ := strings.Cut(fmt.Sprintf("%T", c.Action), ".")
	named := func(id lifecycle.RunID) string { return fmt.Sprintf("%s %s#%d", text, id.Name, id.Attempt) }
	switch a := c.Action.(type) { //nolint:gochecksumtype // The rest are shown by their names.
	case lifecycle.RunSandbox:
		return fmt.Sprint(text, " ", a.Attempt)
	case lifecycle.StopSandbox, lifecycle.RemoveSandbox, lifecycle.FindImage, lifecycle.PullImage:
		return text + " " + strings.Trim(fmt.Sprint(a), "{}")
	case lifecycle.Create:
		return named(a.RunID) + word(a.CPUs != "", "CPUs %s", a.CPUs) + word(len(a.Grant.Of(a.Name).Devices) > 0, "devices %v", idsOf(a.Grant.Of(a.Name)))
	case lifecycle.SetCPUs:
		return named(a.RunID) + " to " + a.CPUs
	case lifecycle.Allocate:
		return fmt.Sprint(text, " ", a.Container, " ", a.Devices.IDs())
	case lifecycle.Start:
		return named(a.RunID)
	case lifecycle.Remove:
		return named(a.RunID)
	case lifecycle.Stop:
		return fmt.Sprintf("%s by %.3f", named(a.RunID), c.worker.agent.world.when(a.Deadline).Seconds())
	case lifecycle.Probe:
		return string(a.Kind) + named(a.RunID)
	case lifecycle.Hook:
		if a.Kind == backend.PreStop {
			return "PreStop" + named(a.RunID)
		}
		return "PostStart" + named(a.RunID)
	}
	return text
}

// logInput leaves out the inputs that come all the time, and show in what follows them.
func (w *world) logInput(p *pod, in lifecycle.Input, ended *call) {
	switch in := in.(type) { //nolint:gochecksumtype // The rest have a default form.
	case lifecycle.Tick, lifecycle.Relisted, lifecycle.Node, lifecycle.RuntimeEvent:
	case lifecycle.Result:
		outcome := foundText(in.Found)
		if _, probe := ended.Action.(lifecycle.Probe); probe && !in.Probe.Passed {
			outcome = " failed"
		}
		if in.Err != nil {
			outcome = " error: " + in.Err.Error()
		}
		w.log(p, "<- %v:%s", ended, outcome)
	case lifecycle.Granted:
		var parts []string
		for _, a := range in.Grant.All() {
			parts = append(parts, fmt.Sprint(a.Container, " ", idsOf(a), word(a.CPUs != "", "CPUs %s", a.CPUs)))
		}
		w.log(p, "<- granted %q%s", parts, word(in.Pending.Message != "", "pending: %s", in.Pending.Message))
	case lifecycle.Spec:
		w.log(p, "<- spec, generation %d%s%s%s", in.Pod.Generation, word(in.Pod.DeletionTimestamp != nil, "deleted"),
			word(terminal(in.Pod.Status.Phase), "%s", in.Pod.Status.Phase), word(in.Resize.Reason != "", "resize %s", in.Resize.Reason))
	default:
		w.log(p, "<- %s", strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%T %v", in, in), "lifecycle."), " {}"))
	}
}

func foundText(found backend.Pod) (text string) {
	for _, s := range found.Sandboxes {
		text += fmt.Sprintf(" [sandbox %d%s]", s.Attempt, word(!s.Ready, "not ready"))
	}
	for _, c := range found.Containers {
		text += fmt.Sprintf(" [%s#%d (%s) %s]", c.Name, c.Attempt, c.ID, c.State)
	}
	if len(found.Traces) > 0 {
		text += fmt.Sprint(" logs ", found.Traces)
	}
	if text == "" {
		return " ok"
	}
	return text
}

// changeText is lazy, since most runs keep no transcript.
type changeText backend.Change

func (c changeText) String() string {
	if c.Suspect != "" {
		return c.Suspect + " has gone"
	}
	return strings.TrimSpace(foundText(c.Pod))
}

func statusText(s *v1.PodStatus) string {
	parts := []string{string(s.Phase) + word(s.Reason != "", "%s", s.Reason) + word(conditionOf(s, v1.PodReady) == v1.ConditionTrue, "Ready")}
	for e := range entries(s) {
		last := e.LastTerminationState
		parts = append(parts, fmt.Sprintf("[%s#%d (%s) %s%s%s]", e.Name, e.RestartCount, e.ContainerID,
			stateText(e.State), word(e.Ready, "ready"), word(last.Terminated != nil, "last %s", stateText(last))))
	}
	return strings.Join(parts, " ")
}

func stateText(s v1.ContainerState) string {
	switch {
	case s.Terminated != nil:
		return fmt.Sprintf("exit %d %s", s.Terminated.ExitCode, s.Terminated.Reason)
	case s.Waiting != nil:
		return s.Waiting.Reason
	}
	return "running"
}

// opText shows how a write differs from what it replaces.
func opText(op statussync.Op) string {
	write, ok := op.(statussync.WriteStatus)
	if !ok {
		return ""
	}
	return fmt.Sprintf("\nwas: %v\nnow: %v", &write.Base.Status, write.Status)
}
