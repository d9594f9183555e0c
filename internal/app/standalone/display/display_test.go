package display_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/app/standalone/display"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// slowLogs gives each run's output a while after it is asked for.
type slowLogs struct{ backend.Backend }

func (slowLogs) Logs(_ context.Context, key backend.ContainerKey, _ backend.LogOptions, stdout, _ io.Writer) error {
	time.Sleep(300 * time.Millisecond)
	_, err := fmt.Fprintf(stdout, "run %d\n", key.Attempt)
	return err
}

func open(out io.Writer, terminal display.Terminal, exits ...lifecycle.Exit) (*display.Display, *v1.Pod) {
	d := display.New(display.Config{
		Out: out, Terminal: terminal,
		Backend: func(*v1.Pod) backend.Backend { return slowLogs{} },
		Exits:   func(*v1.Pod) []lifecycle.Exit { return exits },
	})
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p", UID: "1", CreationTimestamp: metav1.Now()},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "big:1"}}},
	}
	d.Expect([]*v1.Pod{pod})
	return d, pod
}

func TestRunsThatWereNeverSeenRunningAreShownInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d, pod := open(&out, display.Terminal{})
		status := &v1.PodStatus{Phase: v1.PodSucceeded, ContainerStatuses: []v1.ContainerStatus{{
			Name: "app", RestartCount: 1,
			LastTerminationState: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}},
			State:                v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: "Completed"}},
		}}}
		d.Status(pod, status)
		d.Status(pod, status)
		<-d.CaughtUp()
		d.Close()
		want := `p/app  * started
p/app  | run 0
p/app  * exited with code 137: OOMKilled
p/app  * started again (restart 1)
p/app  | run 1
p/app  * exited with code 0
p      * Succeeded
`
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

func afterExit(restarts, code int32, state v1.ContainerState) *v1.PodStatus {
	return &v1.PodStatus{Phase: v1.PodRunning, ContainerStatuses: []v1.ContainerStatus{{
		Name: "app", RestartCount: restarts, State: state,
		LastTerminationState: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: code}},
	}}}
}

func TestAnExitThatNoStatusHeldIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d, pod := open(&out, display.Terminal{},
			lifecycle.Exit{Container: "another", Code: 9},
			lifecycle.Exit{Container: "app", Code: 3, Detail: "oops"},
			lifecycle.Exit{Container: "app", Attempt: 1, Code: 4})
		status := afterExit(1, 4, v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}})
		d.Status(pod, status)
		d.Status(pod, status)
		d.Close()
		want := `p/app  * started
p/app  | run 0
p/app  * exited with code 3: oops
p/app  * started again (restart 1)
p/app  | run 1
p/app  * exited with code 4
`
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAnAdoptedContainersOldExitIsNotShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d, pod := open(&out, display.Terminal{})
		pod.CreationTimestamp.Time = time.Now().Add(-time.Hour)
		status := afterExit(2, 1, v1.ContainerState{Running: &v1.ContainerStateRunning{}})
		d.Status(pod, status)
		d.Status(pod, status)
		d.Close()
		if diff := cmp.Diff("p/app  * adopted\np/app  | run 2\n", out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

// shown returns what a display prints while it is told some things.
func shown(t *testing.T, tell func(*display.Display, *v1.Pod), exits ...lifecycle.Exit) string {
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		d, pod := open(&out, display.Terminal{}, exits...)
		tell(d, pod)
		<-d.CaughtUp()
		d.Close()
	})
	return out.String()
}

func TestNoStartOrExitCodeIsInvented(t *testing.T) {
	ended := func(reason string) v1.ContainerState {
		return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 137, Reason: reason, Message: "why"}}
	}
	const lost = "p/app  * started\np/app  | run 0\np/app  * ended, and its exit code is not known: why\n"
	for name, c := range map[string]struct {
		state v1.ContainerState
		exits []lifecycle.Exit
		want  string
	}{
		"the pod ended first":    {ended("ContainerStatusUnknown"), nil, "p/app  * never started\n"},
		"it ended during init":   {v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "PodInitializing"}}, nil, "p/app  * never started\n"},
		"no such command":        {ended("StartError"), nil, "p/app  * could not start: why\n"},
		"only its log is left":   {ended("ContainerStatusUnknown"), []lifecycle.Exit{{Container: "app"}}, lost},
		"its supervisor is lost": {ended("Unknown"), nil, lost},
	} {
		got := shown(t, func(d *display.Display, pod *v1.Pod) {
			for range 2 {
				d.Status(pod, &v1.PodStatus{Phase: v1.PodFailed, ContainerStatuses: []v1.ContainerStatus{{Name: "app", State: c.state}}})
			}
		}, c.exits...)
		if diff := cmp.Diff(c.want+"p      * Failed\n", got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestACauseIsShownOnceHoweverOftenItIsMet(t *testing.T) {
	got := shown(t, func(d *display.Display, pod *v1.Pod) {
		waiting := func(reason, message string) {
			state := v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason, Message: message}}
			d.Status(pod, &v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "app", State: state}}})
		}
		for try := range 3 {
			network := fmt.Sprintf("sandbox %064x: no network", try)
			d.Pod(pod, "", v1.EventTypeWarning, "FailedCreatePodSandBox", "Failed to create pod sandbox: "+network)
			d.Pod(pod, "", v1.EventTypeWarning, "FailedMount", "no volume")
			waiting("ContainerCreating", network)
			d.Pod(pod, "spec.containers{app}", v1.EventTypeNormal, "Pulling", "")
			reset := fmt.Sprintf("read tcp 10.0.0.1:%d->10.0.0.2:443: reset", 40000+try)
			waiting("ErrImagePull", reset)
			waiting("ImagePullBackOff", "Back-off pulling image: ErrImagePull: "+reset)
		}
		waiting("ErrImagePull", "status 401")
		waiting("ErrImagePull", "status 404")
	})
	want := `p      * Failed to create pod sandbox: sandbox ` + strings.Repeat("0", 64) + `: no network
p      * no volume
p/app  * pulling big:1
p/app  * ErrImagePull: read tcp 10.0.0.1:40000->10.0.0.2:443: reset
p/app  * ErrImagePull: status 401
p/app  * ErrImagePull: status 404
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAPullRedrawsOneLineThatFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d, pod := open(&out, display.Terminal{Size: func() (int, int) { return 20, 24 }})
		d.Pod(pod, "spec.containers{app}", v1.EventTypeNormal, "Pulling", "")
		time.Sleep(2050 * time.Millisecond)
		d.Pod(pod, "spec.containers{app}", v1.EventTypeNormal, "Pulled", "")
		d.Close()
		text := out.String()
		if !strings.Contains(text, "\x1b[J\r\x1b[?7l⠏ pulling big:1 (2s\r") || strings.Count(text, "\n") != 2 || !strings.Contains(text, "pulled big:1 in 2.0s") {
			t.Errorf("got %q", text)
		}
		if last := text[strings.LastIndex(text, "\x1b[J"):]; strings.Contains(last, "pulling") {
			t.Errorf("the line is left on the screen: %q", last)
		}
	})
}

func TestAStalledReaderHoldsUpNoCaller(t *testing.T) {
	reader, writer := io.Pipe()
	d, pod := open(writer, display.Terminal{})
	for i := range 5000 {
		d.Pod(pod, "", v1.EventTypeWarning, "FailedMount", fmt.Sprint("try ", i))
		d.Sayf("edit %d", i)
	}
	reader.Close()
	<-d.Broken()
	d.Close()
}
