package agent

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
)

// watchPressure gives the ledger its ticks.
func (a *Agent) watchPressure(ctx context.Context) {
	ticker := time.NewTicker(eviction.TickPeriod)
	defer ticker.Stop()
	for {
		a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Tick(a.config.Clock.Now().Mono) })
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// watchMemory replaces the last watch. The caller holds mu.
func (a *Agent) watchMemory(headroom backend.MemoryHeadroom) {
	watcher, ok := backend.As[backend.MemoryWatcher](a.config.Backends[""])
	if !ok {
		return
	}
	if a.endMemoryWatch != nil {
		a.endMemoryWatch()
	}
	watch, end := context.WithCancel(context.Background())
	a.endMemoryWatch = end
	a.background(func(ctx context.Context) {
		defer context.AfterFunc(ctx, end)()
		if err := watcher.AwaitMemoryGrowth(watch, headroom); err == nil {
			a.updateLedger((*ledger.Ledger).MemoryGrew)
		}
	})
}

// measure executes a [ledger.Measure].
func (a *Agent) measure(ctx context.Context, order ledger.Measure) {
	stats := a.stats(ctx, order.Options)
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order {
		return l.Measured(a.config.Clock.Now().Mono, order.Scope, stats)
	})
}

// stats returns nil if there are none. It does not report an outage, which the PLEG does.
func (a *Agent) stats(ctx context.Context, options backend.StatsOptions) *backend.Stats {
	meter, ok := backend.As[backend.Meter](a.config.Backends[""])
	if !ok {
		return nil
	}
	stats, err := meter.Stats(ctx, options)
	if err != nil {
		a.config.Log.Debug("The node could not be measured", "error", err)
		return nil
	}
	return &stats
}

// reportSystemOOMs makes an event of each kill for which the whole machine was short of memory.
func (a *Agent) reportSystemOOMs(ctx context.Context) {
	watcher, ok := backend.As[backend.OOMWatcher](a.config.Backends[""])
	if !ok {
		return
	}
	err := watcher.WatchSystemOOMs(ctx, func(process string, pid int) {
		a.config.Log.Warn("The machine ran out of memory, and the kernel killed a process", "process", process, "pid", pid)
		a.config.NodeEvent(v1.EventTypeWarning, "SystemOOM", fmt.Sprintf("System OOM encountered, victim process: %s, pid: %d", process, pid))
	})
	if ctx.Err() == nil {
		a.config.Log.Warn("The kernel's log cannot be read, so there will be no SystemOOM events", "error", err)
	}
}
