package worker

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/placement"
)

// newAction stands for an action that was added to the core and not to the worker.
type newAction struct{ lifecycle.Inspect }

func TestAnUnknownActionFails(t *testing.T) {
	result := executor{Config: &Config{}}.do(t.Context(), newAction{})
	if result.Err == nil || !strings.Contains(result.Err.Error(), "newAction") {
		t.Errorf("the error is %v, want one that names the action", result.Err)
	}
}

// oneVariable is a device plugin that names each resource in a variable.
type oneVariable struct{ Devices }

func (oneVariable) AddTo(spec *backend.ContainerSpec, d placement.Devices) error {
	spec.Env = append(spec.Env, backend.EnvVar{Name: "RESOURCE", Value: string(d.Resource)})
	spec.Assigned.CDIDevices = append(spec.Assigned.CDIDevices, d.IDs()...)
	return nil
}

// recorder keeps the spec of the last container.
type recorder struct {
	backend.Backend
	spec backend.ContainerSpec
}

func (r *recorder) CreateContainer(_ context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	r.spec = spec
	return backend.Container{}, nil
}

func TestAContainerIsCreatedWithItsGrant(t *testing.T) {
	runtime, pod := &recorder{}, &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "c", Args: []string{"$(RESOURCE)"}}}}}
	env := podenv.New(podenv.Config{}).Open(pod, podspec.SourceRun, runtime, podenv.Listener{})
	defer env.Close()
	create := lifecycle.Create{CPUs: "2-3", Grant: placement.NewGrant([]placement.Assignment{{
		Container: "c", CPUs: "2-3", Memory: []placement.Block{{Nodes: []int{1}}}, Devices: []placement.Devices{{Resource: "a.b/r", List: []placement.Device{{ID: "d"}}}},
	}})}
	create.Name = "c"
	if _, err := (executor{Config: &Config{Backend: runtime, Devices: oneVariable{}}, env: env}).create(t.Context(), create); err != nil {
		t.Fatal(err)
	}
	spec := runtime.spec
	if got := fmt.Sprint(spec.Container.Args, spec.Sandbox.Pinned, spec.Assigned); got != "[a.b/r] [c] {2-3 1 [] [] map[] [d]}" {
		t.Errorf("the arguments, pinned containers and assignment are %s", got)
	}
}
