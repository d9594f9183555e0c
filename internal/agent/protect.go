package agent

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/ledger"
)

// watchPressure gives the ledger its ticks.
func (a *Agent) watchPressure(ctx context.Context) {
	ticker := time.NewTicker(ledger.TickPeriod)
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
	case ledger.ListImages:
		a.background(func(ctx context.Context) {
			images, err := b.(backend.ImageCollector).ListImages(ctx)
			a.tell(func(l *ledger.Ledger) []ledger.Order {
				return l.ImagesListed(a.config.Clock.Now().Mono, images, err != nil)
			})
		})
	case ledger.RemoveImages:
		a.background(func(ctx context.Context) {
			for _, id := range o.IDs {
				if err := b.(backend.ImageCollector).RemoveImage(ctx, id); err != nil {
					log.Warn("An unused image could not be removed", "image", id, "error", err)
				} else {
					log.Info("Removed an unused image", "image", id)
				}
			}
			if a.config.ImagesRemoved != nil {
				a.config.ImagesRemoved()
			}
			a.tell((*ledger.Ledger).ImagesRemoved)
		})
	}
}

// measure returns nil if there are no stats. An outage is the PLEG's to report.
func (a *Agent) measure(ctx context.Context, options backend.StatsOptions) *backend.Stats {
	meter, ok := a.config.Backends[""].(backend.Meter)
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
