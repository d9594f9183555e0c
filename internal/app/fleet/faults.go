package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/wait"
)

// The kinds of fault.
const (
	lostEvents = "lost-events"
	outage     = "outage"
	vanish     = "vanish"
	crash      = "crash"
	sandbox    = "sandbox"
)

// FaultKinds returns the names of the faults.
func FaultKinds() []string { return []string{lostEvents, outage, vanish, crash, sandbox} }

// longestFault bounds an outage, and a time in which events are lost.
const longestFault = 5 * time.Second

// Faults says what goes wrong on each node. The zero value is nothing.
type Faults struct {
	// Kinds are from [FaultKinds].
	Kinds []string
	// Interval is the mean time from one fault of a node to its next.
	Interval time.Duration
	// Seed fixes each node's sequence of faults and the waits between them.
	Seed uint64
}

func (f *Faults) validate() error {
	for _, kind := range f.Kinds {
		if !slices.Contains(FaultKinds(), kind) {
			return fmt.Errorf("--faults: %q is not one of %s", kind, strings.Join(FaultKinds(), ", "))
		}
	}
	if len(f.Kinds) > 0 && f.Interval < time.Millisecond {
		return errors.New("--fault-interval must be at least 1ms")
	}
	return nil
}

// inject causes faults on one node until the context ends.
func (f *Faults) inject(ctx context.Context, runtime *hollow.Backend, node uint64, log *slog.Logger) {
	chance := rand.New(rand.NewPCG(f.Seed, node))
	// These last while later faults happen, so that the agent can miss those.
	muted, away := newTimedFault(runtime.SetMuted), newTimedFault(runtime.SetUnreachable)
	defer muted.end.Stop()
	defer away.end.Stop()
	for {
		// Every fault takes the same draws, so the sequence does not depend on the pods.
		gap := time.Duration(chance.ExpFloat64() * float64(f.Interval))
		kind, lasts, pick := f.Kinds[chance.IntN(len(f.Kinds))], time.Duration(chance.Int64N(int64(longestFault))), chance.Int()
		if !wait.For(ctx, gap) {
			return
		}
		switch kind {
		case lostEvents:
			muted.begin(lasts)
			log.Info("injected a fault", "kind", kind, "lasts", lasts)
		case outage:
			away.begin(lasts)
			log.Info("injected a fault", "kind", kind, "lasts", lasts)
		default:
			if victim, ok := injectIntoContainer(ctx, runtime, kind, pick); ok {
				log.Info("injected a fault", "kind", kind, "pod", victim.Pod.String(), "container", victim.Name)
			}
		}
	}
}

// timedFault is a fault that ends by itself.
type timedFault struct {
	set func(on bool)
	end *time.Timer
}

func newTimedFault(set func(on bool)) timedFault {
	s := timedFault{set, time.AfterFunc(time.Hour, func() { set(false) })}
	s.end.Stop()
	return s
}

func (s timedFault) begin(lasts time.Duration) {
	s.set(true)
	s.end.Reset(lasts)
}

// injectIntoContainer picks a container, and reports whether the fault applied to it.
func injectIntoContainer(ctx context.Context, runtime *hollow.Backend, kind string, pick int) (backend.ContainerKey, bool) {
	type target struct {
		key     backend.ContainerKey
		sandbox uint32
	}
	var targets []target
	pods, _ := runtime.List(ctx) // In an outage the fault is left out.
	slices.SortFunc(pods, func(a, b backend.Pod) int { return cmp.Compare(a.Ref.String(), b.Ref.String()) })
	for _, pod := range pods {
		for _, c := range pod.Containers {
			if kind == vanish || c.State == backend.Running {
				targets = append(targets, target{backend.ContainerKey{Pod: pod.Ref, Name: c.Name, Attempt: c.Attempt}, c.Sandbox})
			}
		}
	}
	if len(targets) == 0 {
		return backend.ContainerKey{}, false
	}
	switch t := targets[pick%len(targets)]; kind {
	case vanish:
		return t.key, runtime.Vanish(t.key)
	case crash:
		return t.key, runtime.Exit(t.key, backend.Exit{Code: 1, Message: "an injected fault"})
	default:
		return t.key, runtime.KillSandbox(backend.SandboxKey{Pod: t.key.Pod, Attempt: t.sandbox})
	}
}
