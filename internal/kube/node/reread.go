package node

import (
	"context"
	"time"
)

// rereadTimeout bounds how long a pod's admission waits for the server.
const rereadTimeout = 5 * time.Second

// Reread reads the Node without waiting for the watch. If that shows a change, Changed
// has been called when it returns.
func (k *Keeper) Reread(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	node, err := k.cfg.Client.Nodes().Get(ctx, k.cfg.Name)
	if err != nil {
		k.cfg.Log.Debug("cannot read the Node again", "error", err)
		return
	}
	k.see(node)
}
