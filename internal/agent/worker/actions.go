package worker

import (
	"context"
	"fmt"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/probe"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// executor carries out one pod's actions.
type executor struct {
	*Config
	ref backend.PodRef
	// env is nil for an orphan, which is only ever stopped and removed.
	env *podenv.Pod
	// send gives the pod an input.
	send func(lifecycle.Input)
}

// retry ends the back-off of the pod's calls.
func (e executor) retry() { e.send(lifecycle.Retry{}) }

// do runs an action to its end, and returns its result with any Secrets hidden.
func (e executor) do(ctx context.Context, action lifecycle.Action) (r lifecycle.Result) {
	b := e.Backend
	switch a := action.(type) {
	case lifecycle.Inspect:
		r.Found, r.Err = b.Inspect(ctx, e.ref)
	case lifecycle.Mount:
		r.Err = e.env.Mount(ctx)
	case lifecycle.FindVolumeImage:
		r.Image, r.Err = e.env.FindImage(ctx, a.Image)
	case lifecycle.PullVolumeImage:
		r.Image, r.Err = e.env.PullImage(ctx, a.Image)
	case lifecycle.MountImage:
		r.Err = e.env.MountImage(ctx, a.Volume, a.ID)
	case lifecycle.RefreshVolume:
		r.Err = e.env.RefreshVolume(ctx, a.Name)
	case lifecycle.RefreshHosts:
		r.Err = e.env.RefreshHosts(ctx)
	case lifecycle.Allocate:
		r.Allocation, r.Err = e.Devices.Allocate(ctx, a.Devices)
	case lifecycle.Checkpoint:
		r.Err = e.Checkpoint(ctx, e.ref.UID, a.Grant)
	case lifecycle.PreStart:
		r.Err = e.Devices.PreStart(ctx, a.Devices)
	case lifecycle.PrepareClaims:
		r.Claims, r.Err = e.prepareClaims(ctx, a)
	case lifecycle.ReleaseClaims:
		r.Err = e.Claims.Release(ctx, e.ref.UID, e.claimListener())
	case lifecycle.SetCPUs:
		r.Err = e.assigner().SetCPUs(ctx, a.Key(e.ref), a.CPUs)
	case lifecycle.RunSandbox:
		r.Found, r.Err = e.runSandbox(ctx, a)
	case lifecycle.StopSandbox:
		r.Err = b.StopSandbox(ctx, backend.SandboxKey{Pod: e.ref, Attempt: a.Attempt})
	case lifecycle.RemoveSandbox:
		r.Err = b.RemoveSandbox(ctx, backend.SandboxKey{Pod: e.ref, Attempt: a.Attempt})
	case lifecycle.FindImage:
		r.Image, r.Err = e.env.FindImage(ctx, a.Image)
	case lifecycle.PullImage:
		r.Image, r.Err = e.env.PullImage(ctx, a.Image)
	case lifecycle.Create:
		r.Found, r.Err = asPod(e.create(ctx, a))
	case lifecycle.Start:
		r.Found, r.Err = asPod(b.StartContainer(ctx, a.Key(e.ref)))
	case lifecycle.Stop:
		r.Found, r.Err = asPod(b.StopContainer(ctx, a.Key(e.ref), e.Clock.timeOf(a.Deadline)))
	case lifecycle.Remove:
		r.Err = b.RemoveContainer(ctx, a.Key(e.ref))
	case lifecycle.Probe:
		r.Probe, r.Err = probe.Run(ctx, e.target(a.Target), a.Kind, a.Probe)
	case lifecycle.Hook:
		r.HookOutput, r.Err = probe.Hook(ctx, e.target(a.Target), a.Kind, a.Handler)
	case lifecycle.Resize:
		r.Err = e.resize(ctx, a)
	case lifecycle.Release:
		r.Err = e.release(ctx)
	case lifecycle.RemovePod:
		r.Err = b.RemovePod(ctx, e.ref)
	case lifecycle.Save:
		r.Err = e.Store.Save(a.Record)
	case lifecycle.Erase:
		r.Err = e.Store.Erase(e.ref.UID)
	default:
		r.Err = fmt.Errorf("keelet has no code to run the action %T", action)
	}
	return e.redact(ctx, action, r)
}

// asPod puts the container that a call returned in the form of [lifecycle.Result.Found].
func asPod(c backend.Container, err error) (backend.Pod, error) {
	if err != nil {
		return backend.Pod{}, err
	}
	return backend.Pod{Containers: []backend.Container{c}}, nil
}

func (e executor) runSandbox(ctx context.Context, a lifecycle.RunSandbox) (backend.Pod, error) {
	spec, err := e.env.Sandbox(ctx, a.Attempt)
	if err != nil {
		return backend.Pod{}, err
	}
	spec.Pinned = a.Grant.Pinned()
	sandbox, err := e.Backend.RunSandbox(ctx, spec)
	if err != nil {
		return backend.Pod{}, err
	}
	return backend.Pod{Sandboxes: []backend.Sandbox{sandbox}}, nil
}

func (e executor) create(ctx context.Context, a lifecycle.Create) (backend.Container, error) {
	assigned, deviceEnv, err := e.assigned(a)
	if err != nil {
		return backend.Container{}, configError(err)
	}
	request := podenv.ContainerRequest{
		Name: a.Name, Attempt: a.Attempt, Sandbox: a.Sandbox, IPs: a.IPs, HostIPs: a.HostIPs, Image: a.Image, DeviceEnv: deviceEnv,
	}
	if a.Target != nil {
		request.Target = new(a.Target.Key(e.ref))
	}
	spec, err := e.env.Container(ctx, request)
	if err != nil {
		return backend.Container{}, err
	}
	spec.Sandbox.Pinned, spec.Assigned = a.Grant.Pinned(), assigned
	if e.Claims != nil {
		if err := e.Claims.AddTo(&spec); err != nil {
			return backend.Container{}, configError(err)
		}
	}
	return e.Backend.CreateContainer(ctx, spec)
}

// release leaves the drivers for last. By then the backend has ended any process that was left, and unmounted the sub-paths.
func (e executor) release(ctx context.Context) error {
	if e.env != nil {
		e.env.Close()
	}
	if err := e.Backend.ReleasePod(ctx, e.ref); err != nil {
		return err
	}
	return e.Env.ReleaseVolumes(ctx, e.ref.UID, e.retry)
}

func (e executor) target(t lifecycle.Target) probe.Target {
	return probe.Target{Backend: e.Backend, Key: t.Key(e.ref), Container: t.Container, IP: t.IP}
}

func (e executor) resize(ctx context.Context, a lifecycle.Resize) error {
	resizer, ok := backend.As[backend.Resizer](e.Backend)
	if !ok {
		return backend.Errorf(backend.ErrUnsupported, "the pod's runtime cannot change resources in place")
	}
	keys := make([]backend.ContainerKey, len(a.Containers))
	for i, id := range a.Containers {
		keys[i] = id.Key(e.ref)
	}
	if pinned := a.Grant.Pinned(); len(pinned) > 0 {
		return e.assigner().ResizePinned(ctx, a.Pod, keys, pinned)
	}
	return resizer.Resize(ctx, a.Pod, keys)
}
