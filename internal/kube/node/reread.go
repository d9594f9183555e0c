package node

import (
	"context"
	"time"
)

// rereadTimeout bounds how long a pod's admission waits for the server.
const rereadTimeout = 5 * time.Second

// Reread reads the Node without waiting for the watch. If that shows a change, Changed
// has been called when it returns.
func (u *Updater) Reread(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	node, err := u.cfg.Client.Nodes().Get(ctx, u.cfg.Name)
	if err != nil {
		u.cfg.Log.Debug("cannot read the Node again", "error", err)
		return
	}
	u.observe(node)
}
