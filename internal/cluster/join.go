package cluster

import (
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/certs"
	"github.com/keelet/keelet/internal/member"
	"github.com/keelet/keelet/internal/node"
)

// membership is the part of a node that needs an API server.
type membership struct {
	*member.Member
	loops member.Loops
	// reported overrules the Node's status, unless it is nil.
	reported atomic.Pointer[v1.Node]
}

// join makes the parts that face the API server, and gives the agent its share.
func (n *Node) join(runtime backend.Backend, agentConfig *agent.Config, setNode func(*v1.Node)) *membership {
	cfg := n.cfg
	self := n.self
	self.DeclaredFeatures = member.DeclaredFeatures(runtime)
	m := &membership{}
	m.Member = member.New(node.Config{
		Description: self, Client: n.client, Backend: runtime, Register: cfg.RegisterNode,
		AwaitPressure: len(agentConfig.Protection.Thresholds) > 0, Reported: m.reported.Load,
		CheckEvery: cfg.NodeStatusUpdateFrequency.Duration, ReportEvery: cfg.NodeStatusReportFrequency.Duration,
		LeaseDuration: time.Duration(cfg.NodeLeaseDurationSeconds) * time.Second, MaxImages: int(cfg.NodeStatusMaxImages),
		Changed: func(node *v1.Node) {
			setNode(node)
			if n.serving != nil {
				n.serving.SetNode(node)
			}
		},
		Log: n.log,
	}, int(cfg.EventRecordQPS), int(cfg.EventBurst))
	agentConfig.Publisher, agentConfig.Events, agentConfig.NodeEvent = m.Publisher, m.Events, m.Events.Node
	agentConfig.Sources = append(agentConfig.Sources, m.Source)
	agentConfig.Pressed = m.Keeper.SetPressure
	m.loops = m.Loops()
	for _, rotor := range []*certs.Rotor{n.identity, n.serving} {
		if rotor != nil {
			m.loops.Add(rotor.Run)
		}
	}
	return m
}
