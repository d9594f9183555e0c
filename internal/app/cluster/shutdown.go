package cluster

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/app/apinode"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/sys/systemd"
)

// drainTimeout is how long a shutdown waits for the pods' last statuses to be stored.
const drainTimeout = 2 * time.Second

// shutdown stops the pods before the host goes down. The API side is nil without an API server.
func (n *Node) shutdown(stages []ledger.ShutdownStage, pods *agent.Agent, api *apinode.Node) systemd.Shutdown {
	s := systemd.Shutdown{Log: n.log}
	for _, stage := range stages {
		s.Delay += stage.Grace
	}
	report := func(down bool, message string) {
		if api != nil {
			api.SetShuttingDown(down)
			api.Events.Node(v1.EventTypeNormal, "Shutdown", message)
		}
	}
	s.Begin = func(ctx context.Context) {
		began := time.Now()
		report(true, "Shutdown manager detected shutdown event")
		pods.Shutdown(ctx)
		if api != nil {
			ctx, cancel := context.WithTimeout(ctx, min(drainTimeout, s.Delay-time.Since(began)))
			defer cancel()
			api.Publisher.Drain(ctx)
		}
	}
	s.Cancel = func() {
		pods.CancelShutdown()
		report(false, "Shutdown manager detected shutdown cancellation")
	}
	return s
}
