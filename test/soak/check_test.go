package soak

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// evidence reads a story about one pod. Its steps, between semicolons, are notes
// ("CONTAINER RUN EVENT") and versions ("PHASE RESTARTS running|ready|forged|CODE").
func evidence(kind string, policy v1.RestartPolicy, story string) ([]observation, []note) {
	var observations []observation
	var journal strings.Builder
	for step := range strings.SplitSeq(story, "; ") {
		app, phase, state := v1.ContainerStatus{Name: "app"}, "", ""
		if _, err := fmt.Sscan(step, &phase, &app.RestartCount, &state); err != nil {
			fmt.Fprintln(&journal, kind, "uid", step)
			continue
		}
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: kind, UID: "uid", Labels: map[string]string{kindLabel: kind}}}
		pod.Spec.RestartPolicy, pod.Status.Phase = policy, v1.PodPhase(phase)
		end := &v1.ContainerStateTerminated{ContainerID: fmt.Sprint(app.RestartCount)}
		if _, err := fmt.Sscan(state, &end.ExitCode); err == nil {
			app.State.Terminated = end
		} else {
			app.State.Running = &v1.ContainerStateRunning{}
		}
		switch state {
		case "ready":
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
		case "forged":
			pod.Status.Message = forgedMessage
		}
		pod.Status.ContainerStatuses = []v1.ContainerStatus{app}
		observations = append(observations, observation{lab.Version{Pod: pod}, int64(journal.Len())})
	}
	return observations, parseJournal(journal.String())
}

func TestEachBrokenRuleIsSeen(t *testing.T) {
	const begun = "init i start; init i exit0; app a start; "
	const always, never = v1.RestartPolicyAlways, v1.RestartPolicyNever
	for _, c := range []struct {
		kind        string
		policy      v1.RestartPolicy
		story, want string
	}{
		{jobKind, never, begun + "Running 0 ready; app a exit0; Succeeded 0 0", ""},
		{webKind, always, begun + "Running 0 137; app b start; Running 1 ready; Pending 0 forged; Running 1 ready", ""},
		{steadyKind, always, begun + "Running 0 ready; Running 0 forged; Running 0 running; Running 0 ready", ""},
		{databaseKind, always, begun + "app a read:; app a wrote; app b read:a; app c read:b; app d read:b", ""},
		{deviceKind, always, begun + "app a has:x; app a beat; app b has:x; app b beat", ""},

		{deviceKind, always, begun + "app a has:", "without its device"},
		{deviceKind, always, begun + "app a has:x; other b has:x; app a beat", "two owners"},
		{webKind, always, begun + "app b start; app a beat", "two instances"},
		{staticKind, always, begun + "init j start; app a beat", "two instances"},
		{databaseKind, always, begun + "app a read:; app a wrote; app b read:", "lost its data"},
		{databaseKind, always, begun + "app a wrote; app b read:a; app b wrote; app c read:a", "lost its data"},
		{webKind, always, "init i start; app a start", "before the init container"},
		{jobKind, never, begun + "Running 0 running; app a exit7; app b start", "ran twice"},
		{steadyKind, always, begun + "app b start", "was restarted"},
		{steadyKind, always, begun + "Running 0 ready; Running 0 running", "turned unready"},
		{jobKind, never, begun + "Failed 0 137; Running 0 137", "phase was rewritten"},
		{webKind, always, begun + "Running 1 running; Running 0 running", "count fell"},
		{webKind, always, begun + "app a exit7; Running 0 137; Running 0 7", "code was rewritten"},
		{webKind, always, begun + "Running 0 0", "code was made up"},
		{jobKind, never, begun + "Succeeded 0 137", "success was made up"},
		{jobKind, never, begun + "Failed 0 running", "running in a terminal phase"},
		{jobKind, never, begun + "Failed 0 137; app a beat", "alive after"},
	} {
		faults := checkAll(evidence(c.kind, c.policy, c.story))
		if got := errors.Join(faults...); len(faults) != min(1, len(c.want)) || got != nil && !strings.Contains(got.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.story, got, c.want)
		}
	}
}
