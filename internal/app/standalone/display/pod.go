package display

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
)

// outputLag is how long the notice of an exit waits for more of the container's output.
const outputLag = time.Second

// reasonStartError is that of an exit whose code the runtime made up, since no command ran.
const reasonStartError = "StartError"

// podView is what has been shown of one pod. Only the tasks of its queue touch it.
type podView struct {
	display    *Display
	queue      taskQueue
	pod        *v1.Pod
	label      label
	containers map[string]*containerView

	seen     bool
	address  string
	ready    bool
	finished bool
	problems problems
}

type containerView struct {
	spec  *v1.Container
	label label
	// started and ended are the latest attempts shown as such, or -1.
	started, ended int32
	// output is that of the started attempt, or nil.
	output *follower
	pull   *pull
	// pullShown is set from a pull that was announced until one succeeds.
	pullShown bool
}

func (v *podView) say(who label, s style, format string, args ...any) {
	v.display.console.notice(who, s, fmt.Sprintf(format, args...))
}

func containerStatuses(status *v1.PodStatus) []v1.ContainerStatus {
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
}

// hidesAnExit reports whether a status has no room for the run before the latest.
// That run's exit may have been in no earlier status either, if both were brief.
func hidesAnExit(s v1.ContainerStatus) bool { return s.State.Waiting != nil && s.RestartCount > 0 }

// mayNotHaveRun reports whether a status may be that of a container whose pod ended first.
func mayNotHaveRun(s v1.ContainerStatus) bool {
	return s.State.Terminated != nil && s.State.Terminated.Reason == backend.ReasonLost && s.ContainerID == ""
}

func (v *podView) show(status *v1.PodStatus, exits []lifecycle.Exit) {
	if address := v.addressOf(status); address != "" && address != v.address {
		v.address = address
		v.say(v.label, plain, "address %s", address)
	}
	adopted := !v.seen && v.pod.CreationTimestamp.Time.Before(v.display.began)
	v.seen = true
	for _, s := range containerStatuses(status) {
		c := v.containers[s.Name]
		if c == nil {
			continue
		}
		ran := slices.ContainsFunc(exits, func(exit lifecycle.Exit) bool { return exit.Container == s.Name })
		stillWaits := s.State.Waiting != nil && s.LastTerminationState.Terminated == nil && podspec.Terminal(status.Phase)
		if c.started < 0 && (stillWaits || mayNotHaveRun(s) && !ran) {
			v.neverStarted(c)
			continue
		}
		if !adopted && hidesAnExit(s) {
			v.showHidden(c, s.RestartCount, exits)
		}
		v.showContainer(c, s, adopted)
	}
	ready := slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
	switch {
	case v.finished:
		// Nothing more is said of the pod as a whole.
	case status.Phase == v1.PodSucceeded:
		v.finished = true
		v.say(v.label, good, "Succeeded")
	case status.Phase == v1.PodFailed:
		v.finished = true
		v.say(v.label, bad, "%s", join("Failed", status.Reason, status.Message))
	case ready && !v.ready:
		v.problems.forget("")
		v.say(v.label, good, "Ready")
	case !ready && v.ready && slices.ContainsFunc(status.ContainerStatuses, func(c v1.ContainerStatus) bool { return c.State.Terminated == nil }):
		v.say(v.label, caution, "not Ready")
	case status.Message != "":
		v.warn(nil, "", status.Message)
	}
	v.ready = ready
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// addressOf gives the pod's IP with each declared port, and the ports of the host
// that lead to them.
func (v *podView) addressOf(status *v1.PodStatus) string {
	if status.PodIP == "" {
		return ""
	}
	var addresses []string
	for _, c := range manifest.Containers(&v.pod.Spec) {
		for _, port := range c.Ports {
			address := net.JoinHostPort(status.PodIP, strconv.Itoa(int(port.ContainerPort)))
			if port.Protocol != v1.ProtocolTCP {
				address += "/" + string(port.Protocol)
			}
			if port.HostPort != 0 && status.PodIP != status.HostIP {
				address += fmt.Sprintf(" (host port %d)", port.HostPort)
			}
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return status.PodIP
	}
	return strings.Join(addresses, ", ")
}

func (v *podView) showHidden(c *containerView, latest int32, exits []lifecycle.Exit) {
	for _, exit := range exits {
		if attempt := int32(exit.Attempt); exit.Container == c.spec.Name && attempt < latest {
			v.showRun(c, attempt, &v1.ContainerStateTerminated{ExitCode: exit.Code, Reason: exit.Reason, Message: exit.Detail}, false)
		}
	}
}

func (v *podView) showContainer(c *containerView, s v1.ContainerStatus, adopted bool) {
	// The restart count is the attempt of the latest run, whatever has become of it.
	latest, previous := s.State.Terminated, s.LastTerminationState.Terminated
	if s.State.Waiting != nil {
		latest, previous = previous, nil
	}
	if previous != nil && !adopted {
		v.showRun(c, s.RestartCount-1, previous, false)
	}
	if s.State.Running != nil || latest != nil {
		v.showRun(c, s.RestartCount, latest, adopted)
	}
	if waiting := s.State.Waiting; waiting != nil && waiting.Message != "" {
		v.endPull(c)
		v.warn(c, waiting.Reason, waiting.Message)
	}
}

func (v *podView) neverStarted(c *containerView) {
	if !v.finished {
		v.endPull(c)
		v.say(c.label, faint, "never started")
	}
}

// showRun shows what is new of one run. Its exit is nil while it runs.
func (v *podView) showRun(c *containerView, attempt int32, exit *v1.ContainerStateTerminated, adopted bool) {
	if attempt > c.started {
		// An earlier exit would now be out of order. That of an adopted run was shown by an earlier agent.
		c.started, c.ended, c.output = attempt, attempt-1, nil
		if exit == nil || exit.Reason != reasonStartError {
			v.started(c, adopted)
		}
	}
	if exit != nil && attempt > c.ended {
		c.ended = attempt
		v.ended(c, exit)
	}
}

func (v *podView) started(c *containerView, adopted bool) {
	v.problems.forget(c.spec.Name)
	switch {
	case adopted:
		v.say(c.label, faint, "adopted")
	case c.started > 0:
		v.say(c.label, faint, "started again (restart %d)", c.started)
	default:
		v.say(c.label, faint, "started")
	}
	c.output = v.follow(c, adopted)
}

func (v *podView) ended(c *containerView, exit *v1.ContainerStateTerminated) {
	if c.output != nil {
		c.output.awaitWhileFlowing(outputLag)
	}
	code := fmt.Sprintf("exited with code %d", exit.ExitCode)
	switch exit.Reason {
	case reasonStartError:
		v.say(c.label, bad, "%s", join("could not start", exit.Message))
	case backend.ReasonLost, backend.ReasonUnknown:
		v.say(c.label, bad, "%s", join("ended, and its exit code is not known", exit.Message))
	case "", "Completed", "Error":
		s := bad
		if exit.ExitCode == 0 {
			s = faint
		}
		v.say(c.label, s, "%s", join(code, exit.Message))
	default:
		v.say(c.label, bad, "%s", join(code, exit.Reason, exit.Message))
	}
}

func (v *podView) awaitOutput() {
	for _, c := range v.containers {
		if c.output != nil && c.ended == c.started {
			<-c.output.done
		}
	}
}

// warn shows a problem of a container, or of the pod if that is nil, once.
func (v *podView) warn(c *containerView, reason, message string) {
	who, container := v.label, ""
	if c != nil {
		who, container = c.label, c.spec.Name
	}
	if isNew := v.problems.add(container, message); isNew {
		v.say(who, caution, "%s", join(reason, message))
	}
}

// event shows pulls, stops and warnings. A field path names a container as in
// spec.containers{NAME}.
func (v *podView) event(fieldPath, eventType, reason, message string) {
	_, name, _ := strings.Cut(strings.TrimSuffix(fieldPath, "}"), "{")
	c := v.containers[name]
	switch warning := eventType == v1.EventTypeWarning; {
	case c == nil:
		if warning {
			v.warn(nil, "", message)
		}
	case reason == "Pulling":
		v.endPull(c)
		if !c.pullShown {
			c.pullShown = true
			v.say(c.label, faint, "pulling %s", c.spec.Image)
		}
		c.pull = v.display.pulls.begin(c.spec.Image)
	case reason == "Pulled" && c.pull != nil:
		took := time.Since(c.pull.began)
		c.pullShown = false
		v.endPull(c)
		v.say(c.label, faint, "pulled %s in %.1fs", c.spec.Image, took.Seconds())
	case reason == "Killing" && !strings.HasPrefix(message, "Stopping"): // It has a cause to tell.
		v.say(c.label, faint, "%s", message)
	case reason == "Failed", reason == "BackOff": // The status says the same.
		v.endPull(c)
	case warning:
		v.warn(c, "", message)
	}
}

func (v *podView) endPull(c *containerView) {
	if c.pull != nil {
		v.display.pulls.end(c.pull)
		c.pull = nil
	}
}

func (v *podView) endPulls() {
	for _, c := range v.containers {
		v.endPull(c)
	}
}
