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
		a.tell(func(l *ledger.Ledger) []ledger.Order { return l.Tick(a.config.Clock.Now().Mono) })
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// protect carries out an order about the node as a whole.
func (a *Agent) protect(order ledger.Order) {
	b, log := a.config.Backends[""], a.config.Log
	switch o := order.(type) {
	case ledger.Pressure:
		log.Warn("The node's pressure conditions have changed", "conditions", o.Conditions)
		a.config.Pressed(o.Conditions)
	case ledger.NoPressure:
		a.config.Pressed(nil)
	case ledger.Warn:
		a.config.NodeEvent(v1.EventTypeWarning, o.Reason, o.Message)
	case ledger.Measure:
		a.background(func(ctx context.Context) {
			stats := a.measure(ctx, o.Options)
			a.tell(func(l *ledger.Ledger) []ledger.Order { return l.Measured(a.config.Clock.Now().Mono, o.Scope, stats) })
		})
	case ledger.WatchMemory:
		a.watchMemory(o.Headroom)
	case ledger.ListImages:
		a.background(func(ctx context.Context) {
			images, err := listImages(ctx, b, o.Needed)
			a.tell(func(l *ledger.Ledger) []ledger.Order {
				return l.ImagesListed(a.config.Clock.Now().Mono, images, err != nil)
			})
		})
	case ledger.RemoveImages:
		a.background(func(ctx context.Context) {
			for i, id := range o.IDs {
				collector, _ := backend.As[backend.ImageCollector](b)
				if err := collector.RemoveImage(ctx, id); err != nil {
					log.Warn("An unused image could not be removed", "image", id, "error", err)
				} else {
					log.Info("Removed an unused image", "image", id)
					a.config.Metrics.ImageCollected(collectionReason(o, i))
				}
			}
			if a.config.ImagesRemoved != nil {
				a.config.ImagesRemoved()
			}
			a.tell((*ledger.Ledger).ImagesRemoved)
		})
	}
}

// listImages marks the images that have the needed names as in use.
func listImages(ctx context.Context, b backend.Backend, needed []string) ([]backend.StoredImage, error) {
	collector, _ := backend.As[backend.ImageCollector](b)
	images, err := collector.ListImages(ctx)
	imager, ok := backend.As[backend.Imager](b)
	if err != nil || !ok {
		return images, err
	}
	ids := map[string]bool{}
	for _, name := range needed {
		image, err := imager.FindImage(ctx, backend.ImageSpec{Name: name})
		// A refusal of one pod's name, as CRI-O has for an ambiguous one, must not keep every image.
		class := backend.ClassOf(err)
		answered := err == nil || class == backend.ErrAbsent || class == backend.ErrPermanent || backend.ReasonOf(err) == "ImageInspectError"
		if !answered {
			return nil, err
		}
		ids[image.ID] = true
	}
	for i := range images {
		images[i].InUse = images[i].InUse || ids[images[i].ID]
	}
	return images, nil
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
			a.tell((*ledger.Ledger).MemoryGrew)
		}
	})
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

// measure returns nil if there are no stats. An outage is the PLEG's to report.
func (a *Agent) measure(ctx context.Context, options backend.StatsOptions) *backend.Stats {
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

// Shutdown ends all pods, stage by stage, and admits no more. It returns when they have
// stopped, their time is up, or the context ends.
func (a *Agent) Shutdown(ctx context.Context) {
	for i, stage := range a.config.Protection.Shutdown {
		if ctx.Err() == nil {
			a.shutDownStage(ctx, i, stage.Grace)
		}
	}
}

func (a *Agent) shutDownStage(ctx context.Context, stage int, grace time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	changes := a.Changes(ctx)
	a.tell(func(l *ledger.Ledger) []ledger.Order { return l.Shutdown(stage) })
	for {
		a.mu.Lock()
		stopped := a.ledger.Stopped(stage)
		a.mu.Unlock()
		if stopped {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changes:
		}
	}
}

// CancelShutdown undoes [Agent.Shutdown], once that has returned, as far as it can be
// undone: pods are admitted again, and static pods start anew.
func (a *Agent) CancelShutdown() { a.tell((*ledger.Ledger).CancelShutdown) }
