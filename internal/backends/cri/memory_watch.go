package cri

import (
	"cmp"
	"context"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/wait"
)

const (
	// minMemoryWatch bounds how often a node at the edge of a threshold is measured.
	minMemoryWatch = 200 * time.Millisecond
	// fastestGrowth is how many bytes processes are assumed to allocate at most in a second.
	fastestGrowth = 1 << 30
)

// AwaitMemoryGrowth implements [backend.MemoryWatcher]. Only cgroup v1 notifies of a
// threshold, and not when page cache is traded for other memory. So it also returns
// when there has been time to use the headroom up.
func (b *Backend) AwaitMemoryGrowth(ctx context.Context, headroom backend.MemoryHeadroom) error {
	groups := map[string]uint64{"/": headroom.Node}
	if p := b.discovered.Load(); p != nil && p.cgroups != nil {
		groups[p.cgroups.Top()] = headroom.AllPods
	}
	watch, grew := context.WithCancel(ctx)
	defer grew()
	var least uint64
	for group, room := range groups {
		if room == 0 {
			continue
		}
		least = min(cmp.Or(least, room), room)
		stop, err := b.machine.cgroups.NotifyOfGrowth(group, room, grew)
		if err != nil {
			b.opts.Log.Debug("the kernel will not notify of a cgroup's memory", "cgroup", group, "error", err)
			continue
		}
		defer stop()
	}
	if least == 0 {
		<-ctx.Done()
		return ctx.Err()
	}
	wait.For(ctx, minMemoryWatch)
	wait.For(watch, time.Duration(float64(least)/fastestGrowth*float64(time.Second))-minMemoryWatch)
	return ctx.Err()
}
