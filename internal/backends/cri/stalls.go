package cri

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/internal/base/wait"
)

// watchForStalls measures whether the runtime answers while a command is slow, because a
// frozen runtime and a hung command end in the same timeout. The result ends the watch,
// and returns the longest wait for an answer. A command that ends within half of its
// timeout costs no call.
func (b *Backend) watchForStalls(ctx context.Context, id string, timeout time.Duration) (end func() time.Duration) {
	if timeout <= 0 {
		return func() time.Duration { return 0 }
	}
	ctx, cancel := context.WithCancel(ctx)
	began, longest := time.Now(), make(chan time.Duration, 1)
	timer := time.AfterFunc(timeout/2, func() { longest <- b.longestStall(ctx, id, began, timeout) })
	return func() time.Duration {
		cancel()
		if timer.Stop() {
			return 0
		}
		return <-longest
	}
}

// longestStall asks about a container until the context ends. Each wait counts from when
// the question was due, so a pause of the agent itself shows too.
func (b *Backend) longestStall(ctx context.Context, id string, began time.Time, timeout time.Duration) (longest time.Duration) {
	interval := min(timeout/4, time.Second)
	for due := began.Add(timeout / 2); ; {
		// Any answer will do, a refusal too.
		if time.Since(began) <= timeout+interval {
			_, _ = b.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		} else {
			// The runtime is late with its own timeout. Unlike a status, this call reaches the shim.
			_, _ = b.runtime.ContainerStats(ctx, &runtimeapi.ContainerStatsRequest{ContainerId: id})
		}
		longest = max(longest, time.Since(due))
		due = time.Now().Add(interval)
		if !wait.For(ctx, interval) {
			return max(longest, time.Since(due))
		}
	}
}
