package standalone_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/standalone"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pod returns a manifest. Its script holds hollow's annotations, as NAME=VALUE.
func pod(name, spec string, script ...string) string {
	var annotations []string
	for _, setting := range script {
		key, value, _ := strings.Cut(setting, "=")
		annotations = append(annotations, fmt.Sprintf("hollow.keelet.io/%s: %q", key, value))
	}
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: {containers: [{name: main, image: app}], %s}}\n",
		name, strings.Join(annotations, ", "), spec)
}

func exits(pods []*v1.Pod) string {
	var all []string
	for _, p := range pods {
		text := p.Name + " " + string(p.Status.Phase)
		for _, c := range p.Status.ContainerStatuses {
			if exit := c.State.Terminated; exit != nil {
				text += fmt.Sprint(" ", exit.ExitCode)
			}
		}
		all = append(all, text)
	}
	return strings.Join(all, ", ")
}

func names(t *testing.T, b backend.Backend) (all []string) {
	t.Helper()
	pods, err := b.List(t.Context())
	must(t, err)
	for _, p := range pods {
		all = append(all, p.Ref.Name)
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runUntil runs until a state is as wanted, and then ends the context.
func runUntil(t *testing.T, config standalone.Config, wanted func(standalone.State) bool) (standalone.Result, error) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var seen bool
	config.Changed = func(state standalone.State) {
		if !seen && wanted(state) {
			seen = true
			stop()
		}
	}
	result, err := standalone.Run(ctx, config)
	if !seen {
		t.Errorf("the wanted state never came; the run gave %s, %v", exits(result.Pods), err)
	}
	return result, err
}

func isReady(state standalone.State) bool { return state.Ready }

func TestAFailedPodIsAResultAndNothingIsLeft(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	b := hollow.New(hollow.Options{})
	var last standalone.State
	result, err := standalone.Run(t.Context(), standalone.Config{
		Backend: b, Changed: func(state standalone.State) { last = state },
		Input: strings.NewReader(pod("good", "restartPolicy: Never, runtimeClassName: host", "run-for=0s") + pod("bad", "restartPolicy: Never", "run-for=0s", "exit-code=3")),
	})
	must(t, err)
	if got := exits(result.Pods); result.Succeeded || got != "bad Failed 3, good Succeeded 0" {
		t.Errorf("succeeded: %t, with %s", result.Succeeded, got)
	}
	if fmt.Sprint(last.Failed) != "[Pod bad]" || len(last.Pods) > 0 {
		t.Errorf("the last state is %+v", last)
	}
	if files, _ := os.ReadDir(temporary); len(files)+len(names(t, b)) > 0 {
		t.Errorf("left the files %v and the pods %v", files, names(t, b))
	}
}

func TestAPodThatTheBackendRejectsSaysWhy(t *testing.T) {
	result, err := standalone.Run(t.Context(), standalone.Config{Backend: hollow.New(hollow.Options{}), Input: strings.NewReader(pod("app", "", "exit-code=many"))})
	if err != nil || result.Succeeded || len(result.Pods) != 1 || !strings.Contains(result.Pods[0].Status.Message, "exit-code") {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestTheEndOfTheContextStopsPodsAndThenKillsThem(t *testing.T) {
	for _, c := range []struct {
		script      string
		stopTimeout time.Duration
		want        string
	}{{"stop-after=10ms", 0, "true app Succeeded 0"}, {"stop-after=never", 2 * time.Second, "false app Failed 137"}} {
		b := hollow.New(hollow.Options{})
		manifest := pod("app", "terminationGracePeriodSeconds: 3600", c.script)
		result, err := runUntil(t, standalone.Config{Backend: b, Input: strings.NewReader(manifest), StopTimeout: c.stopTimeout}, isReady)
		if got := fmt.Sprint(result.Succeeded, " ", exits(result.Pods)); err != nil || got != c.want || len(names(t, b)) > 0 {
			t.Errorf("%s: got %s, %v, and the backend has %v; want %s", c.script, got, err, names(t, b), c.want)
		}
	}
}

type unstoppable struct{ backend.Wrapper }

func (unstoppable) StopContainer(context.Context, backend.ContainerKey, time.Time) (backend.Container, error) {
	return backend.Container{}, backend.ErrRetry
}

func (unstoppable) StopSandbox(context.Context, backend.SandboxKey) error { return backend.ErrRetry }

func TestPodsThatDoNotStopAreAnErrorAndTheNextRunRemovesThem(t *testing.T) {
	b, dir := hollow.New(hollow.Options{}), t.TempDir()
	_, err := runUntil(t, standalone.Config{
		Backend: unstoppable{backend.Wrapper{Backend: b}}, Input: strings.NewReader(pod("old", "")), StateDir: dir, StopTimeout: 100 * time.Millisecond,
	}, isReady)
	if err == nil || !strings.Contains(err.Error(), "may still have pods") || len(names(t, b)) != 1 {
		t.Fatalf("got %v, and the backend has %v", err, names(t, b))
	}
	result, err := runUntil(t, standalone.Config{Backend: b, Input: strings.NewReader(pod("new", "")), StateDir: dir}, isReady)
	if err != nil || !result.Succeeded || len(names(t, b)) > 0 {
		t.Errorf("the next run gave %s, %v, and left %v", exits(result.Pods), err, names(t, b))
	}
}

func TestAClustersPodsAreLeftAlone(t *testing.T) {
	b, theirs := hollow.New(hollow.Options{}), &v1.Pod{}
	theirs.Namespace, theirs.Name, theirs.UID = "default", "theirs", "uid"
	_, err := b.RunSandbox(t.Context(), backend.SandboxSpec{Key: backend.SandboxKey{Pod: backend.RefOf(theirs)}, Pod: theirs, Origin: "api"})
	must(t, err)
	_, err = runUntil(t, standalone.Config{Backend: b, Input: strings.NewReader(pod("app", ""))}, isReady)
	if left := names(t, b); err != nil || fmt.Sprint(left) != "[theirs]" {
		t.Errorf("got %v, and the backend has %v", err, left)
	}
}

func TestAnEditAppliesAndTheResultHasOnlyTheLastPods(t *testing.T) {
	file := filepath.Join(t.TempDir(), "app.yaml")
	must(t, os.WriteFile(file, []byte(pod("first", "")), 0o600))
	edited := false
	result, err := runUntil(t, standalone.Config{Backend: hollow.New(hollow.Options{}), Paths: []string{file}}, func(state standalone.State) bool {
		if state.Ready && !edited {
			edited = os.WriteFile(file, []byte(pod("second", "")), 0o600) == nil
		}
		return state.Ready && exits(state.Pods) == "second Running"
	})
	if got := exits(result.Pods); err != nil || got != "second Succeeded 0" {
		t.Errorf("got %s, %v", got, err)
	}
}

// silent never makes its first report.
type silent struct{ backend.Wrapper }

func (silent) ReportNode(ctx context.Context, _ func(backend.NodeReport) error) error {
	<-ctx.Done()
	return nil
}

func TestARunThatHasStartedNothingCanBeStopped(t *testing.T) {
	for _, after := range []time.Duration{0, 300 * time.Millisecond} {
		b := hollow.New(hollow.Options{})
		ctx, stop := context.WithTimeout(t.Context(), after)
		result, err := standalone.Run(ctx, standalone.Config{Backend: silent{backend.Wrapper{Backend: b}}, Input: strings.NewReader(pod("app", "")), StopTimeout: 10 * time.Second})
		stop()
		if err != nil || result.Succeeded || len(names(t, b)) > 0 {
			t.Errorf("stopped after %v: got %+v, %v, and the backend has %v", after, result, err, names(t, b))
		}
	}
}

// parting raises an event in the last call that a pod gets.
type parting struct {
	backend.Wrapper
	backend.EventQueue
}

func (b *parting) RemovePod(ctx context.Context, pod backend.PodRef) error {
	b.Raise(backend.Event{Pod: pod, Reason: "Billed", Message: "the pod"})
	b.Raise(backend.Event{Reason: "Billed", Message: "the node"})
	return b.Backend.RemovePod(ctx, pod)
}

func TestTheEventsOfAPodsLastCallAreShown(t *testing.T) {
	var output strings.Builder
	_, err := standalone.Run(t.Context(), standalone.Config{
		Backend: &parting{Wrapper: backend.Wrapper{Backend: hollow.New(hollow.Options{})}}, Output: &output,
		Input: strings.NewReader(pod("app", "restartPolicy: Never", "run-for=0s")),
	})
	must(t, err)
	for _, want := range []string{"app      * Billed: the pod\n", "node     * Billed: the node\n"} {
		if !strings.Contains(output.String(), want) {
			t.Errorf("no line %q in:\n%s", want, &output)
		}
	}
}

func TestAMistakeIsNamed(t *testing.T) {
	for want, spoil := range map[string]func(*standalone.Config){
		"no Backend":         func(c *standalone.Config) { c.Backend = nil },
		"set Paths or Input": func(c *standalone.Config) { c.Input = nil },
		"as Input":           func(c *standalone.Config) { c.Paths = []string{"-"} },
		"stat no-such":       func(c *standalone.Config) { c.Paths = []string{"no-such"} },
		`Namespace "A"`:      func(c *standalone.Config) { c.Namespace = "A" },
		"StopTimeout":        func(c *standalone.Config) { c.StopTimeout = -1 },
		"StateDir":           func(c *standalone.Config) { c.StateDir = os.DevNull },
		"nothing to run":     func(c *standalone.Config) { c.Input = strings.NewReader("") },
		"spec.restartPolicy": func(c *standalone.Config) { c.Input = strings.NewReader(pod("app", "restartPolicy: Often")) },
	} {
		config := standalone.Config{Backend: hollow.New(hollow.Options{}), Input: strings.NewReader(pod("app", ""))}
		spoil(&config)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		if _, err := standalone.Run(ctx, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		cancel()
	}
}

func TestAStateDirServesOneRunAtATime(t *testing.T) {
	dir := t.TempDir()
	config := func() standalone.Config {
		return standalone.Config{Backend: hollow.New(hollow.Options{}), Input: strings.NewReader(pod("app", "")), StateDir: dir}
	}
	var second error
	_, err := runUntil(t, config(), func(standalone.State) bool {
		_, second = standalone.Run(t.Context(), config())
		return true
	})
	if err != nil || second == nil || !strings.Contains(second.Error(), "another run is using "+dir) {
		t.Errorf("the runs gave %v and %v", err, second)
	}
}
