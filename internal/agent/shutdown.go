package agent

import (
	"context"
	"time"

	"github.com/keelet/keelet/internal/core/ledger"
)

// Shutdown ends all pods, stage by stage, and admits no more. It returns when they have stopped
// and their volumes and claims are undone, their time is up, or the context ends.
func (a *Agent) Shutdown(ctx context.Context) {
	for i, stage := range a.config.Protection.Shutdown {
		if ctx.Err() != nil {
			return
		}
		a.shutDownStage(ctx, i, stage.Grace)
	}
}

func (a *Agent) shutDownStage(ctx context.Context, stage int, grace time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	changes := a.Changes(ctx)
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Shutdown(stage) })
	for {
		a.mu.Lock()
		stopped, pods := a.ledger.Stopped(stage), a.ledger.PodsOf(stage)
		a.mu.Unlock()
		if stopped {
			// A later stage may stop the drivers, and a volume that stays in use keeps its next node waiting.
			a.config.Env.AwaitDrained(ctx, pods)
			if claims := a.config.Resources.Claims; claims != nil {
				claims.AwaitReleased(ctx, pods)
			}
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
func (a *Agent) CancelShutdown() { a.updateLedger((*ledger.Ledger).CancelShutdown) }
