package standalone

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

// routedBackend is a backend and a data plane in one, which notes each pod that is stopped while it is a target.
type routedBackend struct {
	*hollow.Backend

	mu      sync.Mutex
	targets map[types.UID]bool
	// fewest is the lowest number of targets since it was last reset.
	fewest       int
	stoppedEarly []string
}

func (b *routedBackend) Open(ctx context.Context, services []workloads.Service) error {
	b.SetServices(ctx, services)
	return nil
}

func (b *routedBackend) SetServices(_ context.Context, services []workloads.Service) {
	time.Sleep(10 * time.Millisecond) // A stop that does not wait for this would overtake it.
	b.mu.Lock()
	defer b.mu.Unlock()
	b.targets = map[types.UID]bool{}
	for _, s := range services {
		for _, e := range s.Targets(0) {
			b.targets[e.UID] = !e.Terminating
		}
	}
	b.fewest = min(b.fewest, len(b.targets))
}

func (b *routedBackend) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	b.mu.Lock()
	if b.targets[key.Pod.UID] {
		b.stoppedEarly = append(b.stoppedEarly, key.Pod.Name)
	}
	b.mu.Unlock()
	return b.Backend.StopContainer(ctx, key, deadline)
}

// startRun runs manifests on pods that exist only in memory, until the test ends.
func startRun(t *testing.T, manifests string) (*Control, *routedBackend) {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "app.yaml")
	if err := os.WriteFile(file, []byte(manifests), 0o600); err != nil {
		t.Fatal(err)
	}
	root, err := local.Lock(dir)
	if err != nil {
		t.Fatal(err)
	}
	pods, interrupts, control := &routedBackend{Backend: hollow.New(hollow.Options{})}, make(chan os.Signal, 1), NewControl()
	admit := func(*v1.Pod) error { return nil }
	ended := make(chan error)
	go func() {
		_, err := Run(context.WithoutCancel(t.Context()), Config{
			Manifests: &files.Loader{Paths: []string{file}}, RootDir: dir, Root: root,
			Host: hollow.New(hollow.Options{}), Containers: pods, Checks: Checks{admit, admit}, CheckContainers: func(context.Context) error { return nil },
			DataPlane: pods, Control: control, Out: io.Discard, Interrupts: interrupts, Log: slog.New(slog.DiscardHandler),
		})
		ended <- err
	}()
	t.Cleanup(func() {
		interrupts <- syscall.SIGINT
		if err := <-ended; err != nil {
			t.Error(err)
		}
		root.Close()
	})
	return control, pods
}

// awaitQuiet returns the state once all is ready, and no pod is terminating.
func awaitQuiet(t *testing.T, control *Control) workloads.State {
	t.Helper()
	isStopping := func(w workloads.Status) bool {
		return slices.ContainsFunc(w.Pods, func(p workloads.PodStatus) bool { return p.Terminating })
	}
	for timeout := time.After(2 * time.Minute); ; {
		state, changed := control.State()
		if state.Ready() && !slices.ContainsFunc(state.Workloads, isStopping) {
			return state
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("not ready: %+v", state.Workloads)
		}
	}
}

func deploymentWithService(name string, replicas int) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: app}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}
`, name, replicas)
}

func TestARestartStopsNoPodThatStillGetsConnections(t *testing.T) {
	control, pods := startRun(t, deploymentWithService("web", 3))
	before := awaitQuiet(t, control).Workloads[0]
	pods.mu.Lock()
	pods.fewest = len(pods.targets)
	pods.mu.Unlock()
	if err := control.Restart(t.Context(), before.Key); err != nil {
		t.Fatal(err)
	}
	after := awaitQuiet(t, control).Workloads[0]
	pods.mu.Lock()
	defer pods.mu.Unlock()
	isOld := func(p workloads.PodStatus) bool { return slices.Contains(before.Pods, p) }
	if len(after.Pods) != 3 || slices.ContainsFunc(after.Pods, isOld) || pods.fewest != 3 || len(pods.stoppedEarly) > 0 {
		t.Errorf("the pods are %v, there were as few as %d targets, and %v were stopped as targets", after.Pods, pods.fewest, pods.stoppedEarly)
	}
}

func TestAJobRunsAgainOnCommand(t *testing.T) {
	control, _ := startRun(t, deploymentWithService("web", 1)+`---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {metadata: {annotations: {hollow.keelet.io/run-for: 10ms}},
  spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}}`)
	state := awaitQuiet(t, control)
	web, job := state.Workloads[0], state.Workloads[1]
	if err := control.RunAgain(t.Context(), job.Key); err != nil {
		t.Fatal(err)
	}
	if again := awaitQuiet(t, control).Workloads[1]; again.Condition != workloads.Complete || len(again.Pods) != 1 || again.Pods[0].UID == job.Pods[0].UID {
		t.Errorf("it was %+v, and is %+v", job, again)
	}
	for want, err := range map[string]error{
		"Deployment web is not a Job or a CronJob":      control.RunAgain(t.Context(), web.Key),
		"Job once has no rollout; run it again instead": control.Restart(t.Context(), job.Key),
		"Job absent is not in the manifests":            control.RunAgain(t.Context(), manifest.Key{Kind: "Job", Name: "absent"}),
	} {
		if fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
