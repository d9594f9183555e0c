package backendtest

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
)

// awaitContainer returns once any container is in the state.
func (s *simulated) awaitContainer(ctx context.Context, state backend.State) error {
	for wait.For(ctx, time.Millisecond) {
		pods, err := s.List(ctx)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if slices.ContainsFunc(pod.Containers, func(c backend.Container) bool { return c.State == state }) {
				return nil
			}
		}
	}
	return ctx.Err()
}

// AwaitMemoryGrowth takes a running container to use one byte, as Stats does.
func (s *simulated) AwaitMemoryGrowth(ctx context.Context, headroom backend.MemoryHeadroom) error {
	if headroom.Node == 1 || headroom.AllPods == 1 {
		return s.awaitContainer(ctx, backend.Running)
	}
	<-ctx.Done()
	return ctx.Err()
}

func (b broken) AwaitMemoryGrowth(ctx context.Context, headroom backend.MemoryHeadroom) error {
	switch b.fault {
	case "takes a headroom of zero as used up":
		if headroom.Node == 0 {
			return nil
		}
	case "misses growth":
		headroom = backend.MemoryHeadroom{}
	case "reports growth when cancelled":
		_ = b.simulated.AwaitMemoryGrowth(ctx, headroom)
		return nil
	}
	return b.simulated.AwaitMemoryGrowth(ctx, headroom)
}

func (*simulated) WatchSystemOOMs(ctx context.Context, _ func(string, int)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (b broken) WatchSystemOOMs(ctx context.Context, killed func(string, int)) error {
	switch b.fault {
	case "stops watching in silence":
		return nil
	case "watches on when cancelled":
		var cancel context.CancelFunc
		ctx, cancel = uncancelled(ctx)
		defer cancel()
	case "takes any kill for the kernel's":
		if b.awaitContainer(ctx, backend.Exited) == nil {
			killed("sh", 2)
		}
	}
	return b.simulated.WatchSystemOOMs(ctx, killed)
}

func (*simulated) Swaps(pod *v1.Pod, _ *v1.Container) bool {
	return backend.QOSClass(pod) == v1.PodQOSBurstable
}

func (b broken) Swaps(pod *v1.Pod, c *v1.Container) bool {
	if b.fault == "finds swap only in containers that exist" && b.spec(backend.RefOf(pod)) == nil {
		return false
	}
	return b.simulated.Swaps(pod, c)
}
