package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keelet/keelet/test/lab"
)

// state is something that holds of some versions of a pod.
type state struct {
	name  string
	holds func(lab.Version) bool
}

var (
	ready    = state{"Ready", lab.Version.Ready}
	terminal = state{"in a terminal phase", lab.Version.Terminal}
	gone     = state{"gone", func(v lab.Version) bool { return v.Gone }}
)

func not(s state) state {
	return state{"not " + s.name, func(v lab.Version) bool { return !s.holds(v) }}
}

func phase(p v1.PodPhase) state {
	return state{string(p), func(v lab.Version) bool { return v.Status.Phase == p }}
}

func condition(kind v1.PodConditionType, status v1.ConditionStatus) state {
	return state{fmt.Sprint(kind, "=", status), func(v lab.Version) bool { return v.Condition(kind).Status == status }}
}

func newerThan(pod *v1.Pod) state {
	return state{"newer than " + pod.ResourceVersion, func(v lab.Version) bool {
		order, err := resourceversion.CompareResourceVersion(v.ResourceVersion, pod.ResourceVersion)
		return err == nil && order > 0
	}}
}

func hasUID(uid types.UID) state {
	return state{"of UID " + string(uid), func(v lab.Version) bool { return v.UID == uid }}
}

func statuses(v lab.Version) []v1.ContainerStatus {
	return slices.Concat(v.Status.InitContainerStatuses, v.Status.ContainerStatuses, v.Status.EphemeralContainerStatuses)
}

// statusOf returns a container's status, or the zero value.
func statusOf(v lab.Version, name string) v1.ContainerStatus {
	for _, s := range statuses(v) {
		if s.Name == name {
			return s
		}
	}
	return v1.ContainerStatus{}
}

func container(name, what string, holds func(v1.ContainerStatus) bool) state {
	return state{"with " + name + " " + what, func(v lab.Version) bool { return holds(statusOf(v, name)) }}
}

func running(name string) state {
	return container(name, "running", func(s v1.ContainerStatus) bool { return s.State.Running != nil })
}

func waiting(name, reason string) state {
	return container(name, "waiting in "+reason, func(s v1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.State.Waiting.Reason == reason
	})
}

func exited(name string, code int32) state {
	return container(name, fmt.Sprint("exited with ", code), func(s v1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode == code
	})
}

func restarted(name string, count int32) state {
	return container(name, fmt.Sprint("at restart count ", count), func(s v1.ContainerStatus) bool {
		return s.Name != "" && s.RestartCount == count
	})
}

// all is the state of a named pod in which each of the given ones holds.
func all(pod string, states []state) state {
	var names []string
	for _, s := range states {
		names = append(names, s.name)
	}
	return state{strings.Join(names, " and "), func(v lab.Version) bool {
		return v.Name == pod && !slices.ContainsFunc(states, func(s state) bool { return !s.holds(v) })
	}}
}

// await returns a pod's first version, past or future, in which all the states hold.
func (n *node) await(pod string, states ...state) lab.Version {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	want := all(pod, states)
	v, err := n.history.Await(ctx, want.holds)
	if err != nil {
		n.t.Fatalf("%s was never %s: %v\n%s", pod, want.name, err, n.story(pod))
	}
	return v
}

// never checks that the states have not held together in any version of a pod.
func (n *node) never(pod string, states ...state) {
	n.t.Helper()
	unwanted := all(pod, states)
	if slices.ContainsFunc(n.history.Versions(), unwanted.holds) {
		n.t.Errorf("%s was %s:\n%s", pod, unwanted.name, n.story(pod))
	}
}

// untouched checks that a pod has stayed as Ready as it was, in the same containers.
func (n *node) untouched(before lab.Version) {
	n.t.Helper()
	n.never(before.Name, newerThan(before.Pod), state{"changed", func(v lab.Version) bool {
		was, is := before.Condition(v1.PodReady), v.Condition(v1.PodReady)
		return v.Gone || was.Status != is.Status || !was.LastTransitionTime.Equal(&is.LastTransitionTime) ||
			!slices.EqualFunc(statuses(before), statuses(v), func(a, b v1.ContainerStatus) bool { return summary(a) == summary(b) })
	}})
}

func summary(s v1.ContainerStatus) string {
	text := fmt.Sprintf("%s#%d", s.Name, s.RestartCount)
	if _, id, ok := strings.Cut(s.ContainerID, "://"); ok {
		text += fmt.Sprintf(" %.8s", id)
	}
	switch state := s.State; {
	case state.Running != nil:
		text += fmt.Sprintf(" running started=%t ready=%t", s.Started != nil && *s.Started, s.Ready)
	case state.Terminated != nil:
		text += fmt.Sprintf(" exited %d %s", state.Terminated.ExitCode, state.Terminated.Reason)
	case state.Waiting != nil:
		text += " " + strings.TrimSpace(state.Waiting.Reason+" "+state.Waiting.Message)
	}
	return text
}

func describe(v lab.Version) string {
	text := fmt.Sprintf("%s %.4s@%s %s %s ready=%t deleted=%t gone=%t ip=%s",
		v.Name, v.UID, v.ResourceVersion, v.Status.Phase, v.Status.Reason, v.Ready(), v.DeletionTimestamp != nil, v.Gone, v.Status.PodIP)
	for _, s := range statuses(v) {
		text += " [" + summary(s) + "]"
	}
	return text
}

// story tells a pod's latest versions, for a failure's message.
func (n *node) story(pod string) string {
	var lines []string
	for _, v := range n.history.Versions() {
		if v.Name == pod {
			lines = append(lines, v.At.Format("15:04:05.000 ")+describe(v))
		}
	}
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}

// checkHistory checks every version that the agent wrote against the guarantees that
// history only grows and that terminal means stopped.
func (n *node) checkHistory() {
	n.t.Helper()
	previous := map[types.UID]lab.Version{}
	codes := map[string]int32{} // by container ID
	for _, v := range n.history.Versions() {
		if n.forged[v.ResourceVersion] {
			continue
		}
		fail := func(format string, args ...any) {
			n.t.Helper()
			n.t.Fatalf("%s@%s: %s\n%s", v.Name, v.ResourceVersion, fmt.Sprintf(format, args...), n.story(v.Name))
		}
		before, seen := previous[v.UID]
		previous[v.UID] = v
		if seen && before.Terminal() && v.Status.Phase != before.Status.Phase {
			fail("the phase left %s", before.Status.Phase)
		}
		for _, s := range statuses(v) {
			if v.Terminal() && s.State.Running != nil {
				fail("%s runs in a terminal phase", s.Name)
			}
			if seen && s.RestartCount < statusOf(before, s.Name).RestartCount {
				fail("the restart count of %s fell", s.Name)
			}
			for _, end := range []*v1.ContainerStateTerminated{s.State.Terminated, s.LastTerminationState.Terminated} {
				if end == nil || end.ContainerID == "" {
					continue
				}
				if code, known := codes[end.ContainerID]; known && code != end.ExitCode {
					fail("the exit code of %s was %d before", s.Name, code)
				}
				codes[end.ContainerID] = end.ExitCode
			}
		}
	}
}
