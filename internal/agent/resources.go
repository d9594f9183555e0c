package agent

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/worker"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/placement"
)

// Resources give pods devices, exclusive CPUs and NUMA memory. They need a default backend that
// is a [backend.Assigner]. With the zero value, no pod gets any.
type Resources struct {
	// These three are as in [ledger.Config].
	Placer      *placement.Placer
	Inventory   placement.Inventory
	Inheritance ledger.Inheritance

	Devices     Devices
	Checkpoints Checkpoints
	// Claims is nil on a node without an API server.
	Claims Claims
}

// Devices are the node's device plugins.
type Devices interface {
	worker.Devices
	// Advise carries out a [ledger.AskPlugin], within a deadline.
	Advise(ctx context.Context, q placement.Question) ([]string, error)
}

// Checkpoints store what [Agent.Holders] gives.
type Checkpoints interface {
	// Changed has them written soon. It does not block.
	Changed()
	// Flush returns once they are up to date.
	Flush(ctx context.Context) error
}

// Claims are the node's ResourceClaims.
type Claims interface {
	worker.Claims
	// Settled carries out a [ledger.Settled]. It does not block.
	Settled(pods []types.UID)
	// AwaitReleased waits until some pods hold no claim, or until the context ends.
	AwaitReleased(ctx context.Context, pods []types.UID)
}

// SetInventory gives what the device plugins offer.
func (a *Agent) SetInventory(inventory placement.Inventory) {
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.SetInventory(inventory) })
}

// Holders is [ledger.Ledger.Holders]. It waits for no pod.
func (a *Agent) Holders() []ledger.Holder {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ledger.Holders()
}

// askPlugin executes a [ledger.AskPlugin].
func (a *Agent) askPlugin(ctx context.Context, order ledger.AskPlugin) {
	devices, err := a.config.Resources.Devices.Advise(ctx, order.Question)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		a.config.Log.Warn("A device plugin did not say which devices it prefers; going on without", "resource", order.Resource, "error", err)
	}
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Advised(order, devices) })
}

// checkpoint executes a pod's [lifecycle.Checkpoint].
func (a *Agent) checkpoint(ctx context.Context, uid types.UID, grant *placement.Grant) error {
	a.updateLedger(func(l *ledger.Ledger) []ledger.Order { return l.Allocated(uid, grant) })
	return a.config.Resources.Checkpoints.Flush(ctx)
}
