package worker

import (
	"context"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/probe"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// executor carry out one pod's actions.
type executor struct {
	*Config
	ref backend.PodRef
	// env is nil for an orphan, which is only ever stopped and removed.
	env *podenv.Pod
}

func (h executor) do(ctx context.Context, action lifecycle.Action) (r lifecycle.Result) {
	b := h.Backend
	switch a := action.(type) {
	case lifecycle.Inspect:
		r.Found, r.Err = b.Inspect(ctx, h.ref)
	case lifecycle.Mount:
		r.Err = h.env.Mount(ctx)
	case lifecycle.FindVolumeImage:
		r.Image, r.Err = h.env.FindImage(ctx, a.Image)
	case lifecycle.PullVolumeImage:
		r.Image, r.Err = h.env.PullImage(ctx, a.Image)
	case lifecycle.MountImage:
		r.Err = h.env.MountImage(ctx, a.Volume, a.ID)
	case lifecycle.RefreshVolume:
		r.Err = h.env.RefreshVolume(ctx, a.Name)
	case lifecycle.RefreshHosts:
		r.Err = h.env.RefreshHosts(ctx)
	case lifecycle.RunSandbox:
		r.Found, r.Err = h.runSandbox(ctx, a)
	case lifecycle.StopSandbox:
		r.Err = b.StopSandbox(ctx, backend.SandboxKey{Pod: h.ref, Attempt: a.Attempt})
	case lifecycle.RemoveSandbox:
		r.Err = b.RemoveSandbox(ctx, backend.SandboxKey{Pod: h.ref, Attempt: a.Attempt})
	case lifecycle.FindImage:
		r.Image, r.Err = h.env.FindImage(ctx, a.Image)
	case lifecycle.PullImage:
		r.Image, r.Err = h.env.PullImage(ctx, a.Image)
	case lifecycle.Create:
		r.Found, r.Err = found(h.create(ctx, a))
	case lifecycle.Start:
		r.Found, r.Err = found(b.StartContainer(ctx, a.Key(h.ref)))
	case lifecycle.Stop:
		r.Found, r.Err = found(b.StopContainer(ctx, a.Key(h.ref), h.Clock.timeOf(a.Deadline)))
	case lifecycle.Remove:
		r.Err = b.RemoveContainer(ctx, a.Key(h.ref))
	case lifecycle.Probe:
		r.Probe, r.Err = probe.Run(ctx, h.target(a.Target), a.Kind, a.Probe)
	case lifecycle.Hook:
		r.HookOutput, r.Err = probe.Hook(ctx, h.target(a.Target), a.Kind, a.Handler)
	case lifecycle.Resize:
		r.Err = h.resize(ctx, a)
	case lifecycle.Release:
		if h.env != nil {
			h.env.Close()
		}
		r.Err = b.ReleasePod(ctx, h.ref)
	case lifecycle.RemovePod:
		r.Err = b.RemovePod(ctx, h.ref)
	case lifecycle.Save:
		r.Err = h.Store.Save(a.Record)
	case lifecycle.Erase:
		r.Err = h.Store.Erase(h.ref.UID)
	}
	return h.redact(ctx, action, r)
}

func found(c backend.Container, err error) (backend.Pod, error) {
	if err != nil {
		return backend.Pod{}, err
	}
	return backend.Pod{Containers: []backend.Container{c}}, nil
}

func (h executor) runSandbox(ctx context.Context, a lifecycle.RunSandbox) (backend.Pod, error) {
	spec, err := h.env.Sandbox(ctx, a.Attempt)
	if err != nil {
		return backend.Pod{}, err
	}
	sandbox, err := h.Backend.RunSandbox(ctx, spec)
	if err != nil {
		return backend.Pod{}, err
	}
	return backend.Pod{Sandboxes: []backend.Sandbox{sandbox}}, nil
}

func (h executor) create(ctx context.Context, a lifecycle.Create) (backend.Container, error) {
	request := podenv.ContainerRequest{
		Name: a.Name, Attempt: a.Attempt, Sandbox: a.Sandbox, IPs: a.IPs, HostIPs: a.HostIPs, Image: a.Image,
	}
	if a.Target != nil {
		request.Target = new(a.Target.Key(h.ref))
	}
	spec, err := h.env.Container(ctx, request)
	if err != nil {
		return backend.Container{}, err
	}
	return h.Backend.CreateContainer(ctx, spec)
}

func (h executor) target(t lifecycle.Target) probe.Target {
	return probe.Target{Backend: h.Backend, Key: t.Key(h.ref), Container: t.Container, IP: t.IP}
}

func (h executor) resize(ctx context.Context, a lifecycle.Resize) error {
	resizer, ok := backend.As[backend.Resizer](h.Backend)
	if !ok {
		return backend.Errorf(backend.ErrUnsupported, "the pod's runtime cannot change resources in place")
	}
	keys := make([]backend.ContainerKey, len(a.Containers))
	for i, id := range a.Containers {
		keys[i] = id.Key(h.ref)
	}
	return resizer.Resize(ctx, a.Pod, keys)
}
