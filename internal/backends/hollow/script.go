package hollow

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
)

const prefix = "hollow.keelet.io/"

// These pod annotations script containers. With ".NAME" appended, one applies to
// that container and overrules the plain form. The plain form of RunFor and
// ExitCode is for the regular containers alone. A duration is as in "1.5s", or
// "never".
const (
	// RunFor is the duration until the container exits by itself. The default is
	// "0s" for an init container that is not a sidecar, and else "never".
	RunFor = prefix + "run-for"
	// ExitCode is its code then. Default 0.
	ExitCode = prefix + "exit-code"
	// StopAfter is the duration from the stop signal to the exit. Default "0s".
	StopAfter = prefix + "stop-after"
	// StopCode is its code then. Default 0.
	StopCode = prefix + "stop-code"
	// StartError is a message with which the container fails to start.
	StartError = prefix + "start-error"
	// Stdout and Stderr are what it prints as it starts.
	Stdout = prefix + "stdout"
	Stderr = prefix + "stderr"

	// StartupProbe, LivenessProbe and ReadinessProbe give results from the
	// container's start on, with the time between them, as in
	// "fail 5s pass 1m fail". Default "pass".
	StartupProbe   = prefix + "startup-probe"
	LivenessProbe  = prefix + "liveness-probe"
	ReadinessProbe = prefix + "readiness-probe"

	// PostStart and PreStop are the duration of that hook, or "fail". Default "0s".
	PostStart = prefix + "post-start"
	PreStop   = prefix + "pre-stop"
	// Pull is the duration of the pod's image pulls, or "fail". Default "0s". It
	// has no form for one container.
	Pull = prefix + "pull"
)

const never = time.Duration(math.MaxInt64)

// script is what one container does.
type script struct {
	runFor, stopAfter            time.Duration
	exitCode, stopCode           int32
	startError, stdout, stderr   string
	startup, liveness, readiness probeScript
	postStart, preStop           task
}

// task is something that takes a while, or fails.
type task struct {
	takes time.Duration
	fails bool
}

// probeScript lists the changes of a probe's result, in order.
type probeScript []probeStep

type probeStep struct {
	from   time.Duration
	passes bool
}

func (steps probeScript) at(age time.Duration) bool {
	passes := true
	for _, v := range steps {
		if age >= v.from {
			passes = v.passes
		}
	}
	return passes
}

// Admit implements [backend.Admitter]. It refuses a script that it cannot read.
func (*Backend) Admit(pod *v1.Pod) error {
	if _, err := readPull(pod); err != nil {
		return err
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if _, err := readScript(pod, &c); err != nil {
			return err
		}
	}
	return nil
}

func readScript(pod *v1.Pod, c *v1.Container) (*script, error) {
	s := &script{runFor: never}
	named := func(other v1.Container) bool { return other.Name == c.Name }
	sidecar := c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
	if !sidecar && slices.ContainsFunc(pod.Spec.InitContainers, named) {
		s.runFor = 0
	}
	all := annotations{values: pod.Annotations, suffixes: []string{"." + c.Name, ""}}
	life := all
	if !slices.ContainsFunc(pod.Spec.Containers, named) {
		life.suffixes = life.suffixes[:1]
	}
	return s, errors.Join(
		read(life, RunFor, &s.runFor, parseDuration),
		read(life, ExitCode, &s.exitCode, parseCode),
		read(all, StopAfter, &s.stopAfter, parseDuration),
		read(all, StopCode, &s.stopCode, parseCode),
		read(all, StartError, &s.startError, parseText),
		read(all, Stdout, &s.stdout, parseText),
		read(all, Stderr, &s.stderr, parseText),
		read(all, StartupProbe, &s.startup, parseProbeScript),
		read(all, LivenessProbe, &s.liveness, parseProbeScript),
		read(all, ReadinessProbe, &s.readiness, parseProbeScript),
		read(all, PostStart, &s.postStart, parseTask),
		read(all, PreStop, &s.preStop, parseTask),
	)
}

func readPull(pod *v1.Pod) (pull task, err error) {
	err = read(annotations{values: pod.Annotations, suffixes: []string{""}}, Pull, &pull, parseTask)
	return pull, err
}

// annotations are looked up with each suffix in turn.
type annotations struct {
	values   map[string]string
	suffixes []string
}

func read[T any](a annotations, key string, into *T, parse func(string) (T, error)) error {
	for _, suffix := range a.suffixes {
		if text, ok := a.values[key+suffix]; ok {
			value, err := parse(text)
			if err != nil {
				return backend.Errorf(backend.ErrPermanent, "metadata.annotations[%s]: %q: %w", key+suffix, text, err).WithReason("InvalidScript")
			}
			*into = value
			break
		}
	}
	return nil
}

func parseText(text string) (string, error) { return text, nil }

func parseDuration(text string) (time.Duration, error) {
	if text == "never" {
		return never, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New(`want a duration such as "1.5s", or "never"`)
	}
	return d, nil
}

func parseCode(text string) (int32, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, errors.New("want an exit code from 0 to 255")
	}
	return int32(code), nil
}

func parseTask(text string) (task, error) {
	if text == "fail" {
		return task{fails: true}, nil
	}
	takes, err := parseDuration(text)
	return task{takes: takes}, err
}

func parseProbeScript(text string) (probeScript, error) {
	malformed := errors.New(`want results with durations between them, such as "fail 5s pass"`)
	words := strings.Fields(text)
	if len(words)%2 == 0 {
		return nil, malformed
	}
	var list probeScript
	var age time.Duration
	for pair := range slices.Chunk(words, 2) {
		if pair[0] != "pass" && pair[0] != "fail" {
			return nil, malformed
		}
		list = append(list, probeStep{from: age, passes: pair[0] == "pass"})
		if len(pair) == 2 {
			d, err := parseDuration(pair[1])
			if err != nil {
				return nil, malformed
			}
			age += min(d, never-age)
		}
	}
	return list, nil
}
