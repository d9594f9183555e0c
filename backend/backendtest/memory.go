package backendtest

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/keelet/keelet/backend"
)

func memoryCases() []testCase {
	return []testCase{
		{"MemoryWatcher", memoryWatcher},
		{"OOMWatcher", oomWatcher},
		{"Swapper", swapper},
	}
}

// settleTime lets a call in the background begin, or show that it does not wait.
const settleTime = 300 * time.Millisecond

func memoryWatcher(h *harness) {
	watcher := need[backend.MemoryWatcher](h)
	for _, headroom := range []backend.MemoryHeadroom{{}, {Node: 1 << 50, AllPods: 1 << 50}} {
		brief, cancel := context.WithTimeout(h.ctx, settleTime)
		err := watcher.AwaitMemoryGrowth(brief, headroom)
		waited := brief.Err() != nil
		cancel()
		h.require(waited, "AwaitMemoryGrowth with the headroom %+v ended by itself: %v", headroom, err)
		h.require(err != nil && h.ctx.Err() == nil, "AwaitMemoryGrowth did not fail as its context ended")
	}

	growth := h.async(func() error { return watcher.AwaitMemoryGrowth(h.ctx, backend.MemoryHeadroom{Node: 1, AllPods: 1}) })
	time.Sleep(settleTime)
	h.running(Program{})
	h.succeeds("AwaitMemoryGrowth with a byte of headroom, as a pod started,", growth())
}

// oomWatcher cannot run the machine out of memory, so it never sees a true report.
func oomWatcher(h *harness) {
	watcher := need[backend.OOMWatcher](h)
	p, _ := h.running(Program{Stubborn: true})
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	var reported, endedEarly atomic.Bool
	watch := h.async(func() error {
		err := watcher.WatchSystemOOMs(ctx, func(string, int) { reported.Store(true) })
		endedEarly.Store(ctx.Err() == nil)
		return err
	})
	time.Sleep(settleTime)
	p.stop(0)
	time.Sleep(settleTime)
	cancel()
	err := watch()
	h.require(h.ctx.Err() == nil, "WatchSystemOOMs did not end with its context")
	h.require(err != nil || !endedEarly.Load(), "WatchSystemOOMs ended by itself without an error")
	h.require(!reported.Load(), "WatchSystemOOMs reported a kill at a stop's deadline")
}

func swapper(h *harness) {
	need[backend.Swapper](h)
	p := h.newPod(Program{Stdout: startedLine}, withSize(500, 64<<20))
	swaps := func() bool { return need[backend.Swapper](h).Swaps(p.spec, &p.spec.Spec.Containers[0]) }
	first := swaps()
	p.requireGone()
	p.begin()
	h.require(swaps() == first, "Swaps gave %t for a spec, and %t once its container ran", first, !first)
	h.restart()
	h.require(swaps() == first, "Swaps gave %t for a spec, and %t in a new instance", first, !first)
}
