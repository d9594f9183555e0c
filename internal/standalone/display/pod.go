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
	"github.com/keelet/keelet/internal/lifecycle"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/termtext"
)

const (
	// outputLag is how long the news of an exit waits for the container's last words.
	outputLag = time.Second
	// adoptedLines is how much is shown of what a container wrote to an earlier agent.
	adoptedLines = 10
)

// podView is what has been shown of one pod. Only its lane touches it.
type podView struct {
	display    *Display
	lane       lane
	pod        *v1.Pod
	label      label
	containers map[string]*containerView

	seen     bool
	address  string
	ready    bool
	finished bool
	trouble  string
}

type containerView struct {
	spec  *v1.Container
	label label
	// started and ended are the latest attempts shown as such, or -1.
	started, ended int32
	// reading is closed when the output of the started attempt has been printed.
	reading chan struct{}
	trouble string
	pull    *pull
}

func (v *podView) say(who label, s style, format string, args ...any) {
	v.display.console.news(who, s, fmt.Sprintf(format, args...))
}

func containerStatuses(status *v1.PodStatus) []v1.ContainerStatus {
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
}

// hidesAnExit reports whether a status has no room for the run before the latest.
// That run's exit may have been in no earlier status either, if both were brief.
func hidesAnExit(s v1.ContainerStatus) bool { return s.State.Waiting != nil && s.RestartCount > 0 }

func (v *podView) show(status *v1.PodStatus, exits []lifecycle.Exit) {
	if address := v.addressOf(status); address != "" && address != v.address {
		v.address = address
		v.say(v.label, plain, "address %s", address)
	}
	adopted := !v.seen && v.pod.CreationTimestamp.Time.Before(v.display.began)
	v.seen = true
	for _, s := range containerStatuses(status) {
		if c := v.containers[s.Name]; c != nil {
			if !adopted && hidesAnExit(s) {
				v.showHidden(c, s.RestartCount, exits)
			}
			v.showContainer(c, s, adopted)
		}
	}
	ready := slices.ContainsFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
	switch {
	case v.finished:
	case status.Phase == v1.PodSucceeded:
		v.finished = true
		v.say(v.label, good, "Succeeded")
	case status.Phase == v1.PodFailed:
		v.finished = true
		v.say(v.label, bad, "%s", join("Failed", status.Reason, status.Message))
	case ready && !v.ready:
		v.say(v.label, good, "Ready")
	case !ready && v.ready && slices.ContainsFunc(status.ContainerStatuses, func(c v1.ContainerStatus) bool { return c.State.Terminated == nil }):
		v.say(v.label, doubt, "not Ready")
	case status.Message != "":
		v.warn(v.label, &v.trouble, status.Message)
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
			v.started(c, attempt, false)
			v.ended(c, attempt, &v1.ContainerStateTerminated{ExitCode: exit.Code, Reason: exit.Reason, Message: exit.Detail})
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
		v.started(c, s.RestartCount-1, false)
		v.ended(c, s.RestartCount-1, previous)
	}
	if s.State.Running != nil || latest != nil {
		v.started(c, s.RestartCount, adopted)
	}
	if latest != nil {
		v.ended(c, s.RestartCount, latest)
	}
	if waiting := s.State.Waiting; waiting != nil && waiting.Message != "" {
		v.endPull(c)
		v.warn(c.label, &c.trouble, join(waiting.Reason, waiting.Message))
	}
}

func (v *podView) started(c *containerView, attempt int32, adopted bool) {
	if attempt <= c.started {
		return
	}
	c.started, c.trouble = attempt, ""
	// An earlier exit would now be out of order. For an adopted run it is old news.
	c.ended = attempt - 1
	options := backend.LogOptions{Follow: true}
	switch {
	case adopted:
		options.TailLines = new(int64(adoptedLines))
		v.say(c.label, faint, "adopted")
	case attempt > 0:
		v.say(c.label, faint, "started again (restart %d)", attempt)
	default:
		v.say(c.label, faint, "started")
	}
	logger, ok := v.display.config.Backend(v.pod).(backend.Logger)
	if !ok {
		return
	}
	reading := make(chan struct{})
	c.reading = reading
	key := backend.ContainerKey{Pod: backend.RefOf(v.pod), Name: c.spec.Name, Attempt: uint32(attempt)}
	v.display.running.Go(func() {
		defer close(reading)
		emit := func(line string) { v.display.console.output(c.label, line) }
		stdout, stderr := termtext.Lines(emit), termtext.Lines(emit)
		defer stderr.Close()
		defer stdout.Close()
		err := logger.Logs(v.display.ctx, key, options, stdout, stderr)
		if err != nil && v.display.ctx.Err() == nil && backend.ClassOf(err) != backend.ErrAbsent {
			v.say(c.label, doubt, "its output cannot be shown: %v", err)
		}
	})
}

func (v *podView) ended(c *containerView, attempt int32, exit *v1.ContainerStateTerminated) {
	if attempt <= c.ended {
		return
	}
	c.ended = attempt
	if c.reading != nil {
		select {
		case <-c.reading:
		case <-time.After(outputLag):
		}
	}
	s, reason := bad, exit.Reason
	if exit.ExitCode == 0 {
		s = faint
	}
	if reason == "Completed" || reason == "Error" {
		reason = ""
	}
	v.say(c.label, s, "%s", join(fmt.Sprintf("exited with code %d", exit.ExitCode), reason, exit.Message))
}

func (v *podView) awaitOutput() {
	for _, c := range v.containers {
		if c.reading != nil && c.ended == c.started {
			<-c.reading
		}
	}
}

// warn says a trouble once, however often it is met.
func (v *podView) warn(who label, last *string, trouble string) {
	if !strings.Contains(*last, trouble) {
		v.say(who, doubt, "%s", trouble)
		*last = trouble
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
			v.warn(v.label, &v.trouble, message)
		}
	case reason == "Pulling":
		v.endPull(c)
		v.say(c.label, faint, "pulling %s", c.spec.Image)
		c.pull = v.display.pulls.begin(c.spec.Image)
	case reason == "Pulled" && c.pull != nil:
		took := time.Since(c.pull.began)
		v.endPull(c)
		v.say(c.label, faint, "pulled %s in %.1fs", c.spec.Image, took.Seconds())
	case reason == "Killing" && !strings.HasPrefix(message, "Stopping"): // It has a cause to tell.
		v.say(c.label, faint, "%s", message)
	case reason == "Failed", reason == "BackOff": // The status says the same.
		v.endPull(c)
	case warning:
		v.warn(c.label, &c.trouble, message)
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
