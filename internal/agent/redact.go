package agent

import (
	"context"

	"github.com/keelet/keelet/backend"
)

// RedactOutput hides a pod's Secrets in what one of its containers printed. It returns
// "" if the pod is not served any more.
func (a *Agent) RedactOutput(ctx context.Context, key backend.ContainerKey, output string) string {
	if pod := a.config.Env.Find(key.Pod.UID); pod != nil {
		return pod.RedactOutput(ctx, key, output)
	}
	return ""
}
