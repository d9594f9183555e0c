package worker

import (
	"context"
	"slices"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/base/backoff"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/base/wait"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// redact keeps Secrets out of events, logs, the status and the record. Probes and hooks
// print what they like, and runtimes quote commands in their errors.
func (e executor) redact(ctx context.Context, action lifecycle.Action, r lifecycle.Result) lifecycle.Result {
	if e.env == nil {
		// An orphan's Secrets are not known, so they could not be found in its output.
		r.HookOutput = ""
		return r
	}
	switch a := action.(type) { //nolint:gochecksumtype // Only these two return what a container printed.
	case lifecycle.Probe:
		if !r.Probe.Passed || r.Probe.Warning {
			r.Probe.Output = e.env.RedactOutput(ctx, a.Key(e.ref), r.Probe.Output)
		}
	case lifecycle.Hook:
		r.HookOutput = e.env.RedactOutput(ctx, a.Key(e.ref), r.HookOutput)
	}
	if r.Err != nil {
		if text := e.env.Redact(r.Err.Error()); text != r.Err.Error() {
			r.Err = backend.Errorf(backend.ClassOf(r.Err), "%s", text).WithReason(backend.ReasonOf(r.Err))
		}
	}
	r.Found.Containers = redactStartErrors(ctx, e.env, e.ref, r.Found.Containers)
	return r
}

// RedactOutput hides Secrets in what one of the pod's containers printed, also once the
// pod has ended. It returns "" while they are not known.
func (w *Worker) RedactOutput(ctx context.Context, key backend.ContainerKey, output string) string {
	if env := w.sharedEnv.Load(); env != nil {
		return env.RedactOutput(ctx, key, output)
	}
	return ""
}

// RedactAll hides the Secrets of all the pod's containers in a text. An orphan has none that are known.
func (w *Worker) RedactAll(ctx context.Context, text string) string {
	var keys []backend.ContainerKey
	w.Read(func(p *lifecycle.Pod) {
		if p.Spec() == nil {
			return
		}
		latest := p.Keys().Current
		for _, c := range podspec.Containers(p.Spec()) {
			keys = append(keys, backend.ContainerKey{Pod: w.id.Ref(), Name: c.Name, Attempt: latest[c.Name].Attempt})
		}
	})
	if len(keys) == 0 {
		return text
	}
	// A pod that was read from its record has no environment until its first step.
	opening, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	isOpen := func() (bool, error) { return w.sharedEnv.Load() != nil, nil }
	if opened, _ := wait.Retry(opening, backoff.Sequence{First: time.Millisecond, Max: 100 * time.Millisecond}, isOpen); !opened {
		return podenv.Withheld
	}
	return w.sharedEnv.Load().RedactOutputs(ctx, keys, text)
}

// redactEvent hides Secrets in an event from the runtime. It runs between the pod's steps, so
// it passes a cancelled context, and does not wait for a Secret to be fetched.
func (w *Worker) redactEvent(ctx context.Context, event lifecycle.RuntimeEvent) lifecycle.RuntimeEvent {
	if w.env != nil {
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		event.Change.Pod.Containers = redactStartErrors(ctx, w.env, w.id.Ref(), event.Change.Pod.Containers)
	}
	return event
}

// redactStartErrors hides Secrets where the runtime says why it could not run a command.
// The message of any other exit is what the container chose to publish, and programs parse it.
func redactStartErrors(ctx context.Context, env *podenv.Pod, pod backend.PodRef, containers []backend.Container) []backend.Container {
	containers = slices.Clone(containers)
	for i, c := range containers {
		if c.Exit != nil && c.Exit.Reason == "StartError" {
			exit := *c.Exit
			exit.Message = env.RedactOutput(ctx, backend.ContainerKey{Pod: pod, Name: c.Name, Attempt: c.Attempt}, exit.Message)
			containers[i].Exit = &exit
		}
	}
	return containers
}
