package backendtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/backend/hollow"
)

func onHollow(wrap func(*hollow.Backend) backend.Backend) Config {
	return Config{
		Image: "any", Synctest: true,
		Setup: func(*testing.T) func() backend.Backend {
			runtime := hollow.New(hollow.Options{StartLatency: time.Millisecond})
			return func() backend.Backend { return wrap(runtime) }
		},
		Emulate: func(pod *v1.Pod, _ *v1.Container, p Program) {
			a := pod.Annotations
			a[hollow.Stdout], a[hollow.Stderr] = p.Stdout, p.Stderr
			a[hollow.ExitCode], a[hollow.StopCode] = fmt.Sprint(p.Code), fmt.Sprint(p.Code)
			if p.Exits {
				a[hollow.RunFor] = p.RunFor.String()
			}
			if p.Stubborn {
				a[hollow.StopAfter] = "never"
			}
			if p.Unstartable {
				a[hollow.StartError] = "no such command"
			}
		},
	}
}

func TestHollow(t *testing.T) {
	Run(t, onHollow(func(b *hollow.Backend) backend.Backend { return b }))
}

func TestNoOptionalInterfaceIsRequired(t *testing.T) {
	Run(t, onHollow(func(b *hollow.Backend) backend.Backend { return struct{ backend.Backend }{b} }))
}

// fault names a way to break the contract. Each is tied to a case that must see it.
type fault string

func TestBrokenBackendsFail(t *testing.T) {
	for f, name := range map[fault]string{
		"lists nothing":                 "Sandbox",
		"revives a stopped sandbox":     "Sandbox",
		"drops the hash":                "Container",
		"reports every exit as success": "Exit",
		"fails a bad command's start":   "StartError",
		"creates again":                 "Repeats",
		"does not class errors":         "Absent",
		"never removes a pod":           "TeardownByUID",
		"stops pods when it closes":     "Adoption",
		"kills at once":                 "StopKillsAtTheDeadline",
		"never kills":                   "StopKillsAtTheDeadline",
		"waits out the deadline":        "StopReturnsAtTheExit",
		"kills when cancelled":          "StopBroughtForward",
		"leaves containers running":     "StopSandboxKills",
		"only pretends to remove":       "RemoveFences",
		"reports no change":             "Watcher",
		"ignores log options":           "Logger",
		"does not follow":               "LoggerFollows",
		"fails a command that is slow":  "Commander",
	} {
		t.Run(string(f), func(t *testing.T) {
			cfg := onHollow(func(b *hollow.Backend) backend.Backend { return broken{b, f} })
			cases := cfg.cases()
			c := cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == name })]
			if cfg.run(t, c) == nil {
				t.Errorf("case %s passed", name)
			}
			if err := onHollow(func(b *hollow.Backend) backend.Backend { return broken{b, ""} }).run(t, c); err != nil {
				t.Errorf("case %s fails without the fault too: %v", name, err)
			}
		})
	}
}

type broken struct {
	*hollow.Backend
	fault fault
}

func (b broken) Close() error {
	pods, err := b.Backend.List(context.Background())
	for _, p := range pods {
		if b.fault == "stops pods when it closes" {
			b.Exit(backend.ContainerKey{Pod: p.Ref, Name: containerName}, backend.Exit{})
		}
	}
	return err
}

func (b broken) List(ctx context.Context) ([]backend.Pod, error) {
	if b.fault == "lists nothing" {
		return nil, nil
	}
	return b.Backend.List(ctx)
}

func (b broken) Inspect(ctx context.Context, ref backend.PodRef) (backend.Pod, error) {
	p, err := b.Backend.Inspect(ctx, ref)
	for i, c := range p.Containers {
		if b.fault == "reports every exit as success" && c.Exit != nil {
			p.Containers[i].Exit = &backend.Exit{Reason: "Completed", FinishedAt: c.Exit.FinishedAt}
		}
	}
	return p, err
}

func (b broken) RunSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	s, err := b.Backend.RunSandbox(ctx, spec)
	s.Ready = s.Ready || b.fault == "revives a stopped sandbox"
	return s, err
}

func (b broken) StopSandbox(ctx context.Context, key backend.SandboxKey) error {
	if b.fault == "leaves containers running" {
		b.KillSandbox(key)
		return nil
	}
	return b.Backend.StopSandbox(ctx, key)
}

func (b broken) CreateContainer(ctx context.Context, spec backend.ContainerSpec) (backend.Container, error) {
	switch b.fault {
	case "drops the hash":
		spec.Hash = ""
	case "creates again":
		b.Vanish(spec.Key)
	}
	return b.Backend.CreateContainer(ctx, spec)
}

func (b broken) StartContainer(ctx context.Context, key backend.ContainerKey) (backend.Container, error) {
	c, err := b.Backend.StartContainer(ctx, key)
	switch {
	case b.fault == "does not class errors" && err != nil:
		err = errors.New(err.Error())
	case b.fault == "fails a bad command's start" && c.Exit != nil:
		err = errors.New(c.Exit.Message)
	}
	return c, err
}

func (b broken) StopContainer(ctx context.Context, key backend.ContainerKey, deadline time.Time) (backend.Container, error) {
	switch b.fault {
	case "kills at once":
		deadline = time.Now()
	case "never kills":
		deadline = deadline.Add(time.Hour)
	case "waits out the deadline":
		wait, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		<-wait.Done()
	case "kills when cancelled":
		defer b.Exit(key, backend.Exit{Code: killedCode})
	}
	return b.Backend.StopContainer(ctx, key, deadline)
}

func (b broken) RemoveContainer(ctx context.Context, key backend.ContainerKey) error {
	if b.fault == "only pretends to remove" {
		return nil
	}
	return b.Backend.RemoveContainer(ctx, key)
}

func (b broken) RemovePod(ctx context.Context, ref backend.PodRef) error {
	if b.fault == "never removes a pod" {
		return nil
	}
	return b.Backend.RemovePod(ctx, ref)
}

func (b broken) Watch(ctx context.Context, subscribed func(), changed func(backend.Change)) error {
	b.SetMuted(b.fault == "reports no change")
	return b.Backend.Watch(ctx, subscribed, changed)
}

func (b broken) Logs(ctx context.Context, key backend.ContainerKey, opts backend.LogOptions, stdout, stderr io.Writer) error {
	switch b.fault {
	case "ignores log options":
		opts = backend.LogOptions{}
	case "does not follow":
		opts.Follow = false
	}
	return b.Backend.Logs(ctx, key, opts, stdout, stderr)
}

func (b broken) Command(ctx context.Context, key backend.ContainerKey, argv []string, timeout time.Duration) (backend.CommandResult, error) {
	result, err := b.Backend.Command(ctx, key, argv, timeout)
	if b.fault == "fails a command that is slow" && result.TimedOut {
		err = context.DeadlineExceeded
	}
	return result, err
}
