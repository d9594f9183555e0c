package cluster

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/ledger"
	"github.com/keelet/keelet/internal/systemd"
)

// lastWords is how long a shutdown waits for the pods' last statuses to be stored.
const lastWords = 2 * time.Second

// shutdown stops the pods before the host goes down. The membership may be nil.
func (n *Node) shutdown(stages []ledger.ShutdownStage, pods *agent.Agent, m *membership) systemd.Shutdown {
	s := systemd.Shutdown{Log: n.log}
	for _, stage := range stages {
		s.Delay += stage.Grace
	}
	report := func(node *v1.Node) {
		if m != nil {
			m.reported.Store(node)
			m.Keeper.Refresh()
		}
	}
	s.Begin = func(ctx context.Context) {
		began := time.Now()
		report(&v1.Node{Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
			{Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady", Message: "node is shutting down"},
		}}})
		pods.Shutdown(ctx)
		if m != nil {
			ctx, cancel := context.WithTimeout(ctx, min(lastWords, s.Delay-time.Since(began)))
			defer cancel()
			m.Publisher.Drain(ctx)
		}
	}
	s.Cancel = func() {
		pods.CancelShutdown()
		report(nil)
	}
	return s
}
