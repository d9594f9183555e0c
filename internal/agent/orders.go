package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/core/ledger"
)

// execute carries out the ledger's orders. The caller holds mu, so whatever may block runs in
// the background. A new worker is started last, once its first inputs are queued.
func (a *Agent) execute(orders []ledger.Order) {
	var spawned []*worker.Worker
	for _, order := range orders {
		switch o := order.(type) {
		case ledger.Spawn:
			a.workers[o.UID] = a.newWorker(o)
			spawned = append(spawned, a.workers[o.UID])
		case ledger.Tell:
			a.workers[o.UID].Send(o.Input)
			countDecision(a.config.Metrics, o.Input)
		case ledger.Expect:
			a.config.Publisher.Expect(o.Pod, o.Origin)
		case ledger.SourceListed:
			a.config.Publisher.Listed(o.Origin)
		case ledger.Forget:
			delete(a.workers, o.UID)
			a.config.Publisher.Forget(o.UID)
			a.config.Metrics.Forget(o.UID)
			a.changes.signal()
		case ledger.ReadNode:
			a.background(a.rereadNode)
		case ledger.AskPlugin:
			a.background(func(ctx context.Context) { a.askPlugin(ctx, o) })
		case ledger.GrantsChanged:
			a.config.Resources.Checkpoints.Changed()
		case ledger.Settled:
			if claims := a.config.Resources.Claims; claims != nil {
				claims.Settled(o.Pods)
			}
		case ledger.Measure:
			a.background(func(ctx context.Context) { a.measure(ctx, o) })
		case ledger.WatchMemory:
			a.watchMemory(o.Headroom)
		case ledger.ListImages:
			a.background(func(ctx context.Context) { a.listImages(ctx, o) })
		case ledger.RemoveImages:
			a.background(func(ctx context.Context) { a.removeImages(ctx, o) })
		case ledger.Pressure:
			a.config.Log.Warn("The node's pressure conditions have changed", "conditions", o.Conditions)
			a.config.PressureChanged(o.Conditions)
		case ledger.NoPressure:
			a.config.PressureChanged(nil)
		case ledger.Warn:
			a.config.NodeEvent(v1.EventTypeWarning, o.Reason, o.Message)
		}
	}
	if a.running != nil {
		for _, w := range spawned {
			w.Start(a.running, &a.wg)
		}
	}
}

// rereadNode executes a [ledger.ReadNode].
func (a *Agent) rereadNode(ctx context.Context) {
	a.config.RereadNode(ctx)
	if ctx.Err() == nil {
		a.updateLedger((*ledger.Ledger).NodeRead)
	}
}
