package agent

import (
	"context"

	"github.com/keelet/keelet/backend"
)

// RedactOutput hides a pod's Secrets in what one of its containers printed. It returns
// "" if the pod has gone.
func (a *Agent) RedactOutput(ctx context.Context, key backend.ContainerKey, output string) string {
	a.mu.Lock()
	w := a.workers[key.Pod.UID]
	a.mu.Unlock()
	if w == nil {
		return ""
	}
	return w.RedactOutput(ctx, key, output)
}
