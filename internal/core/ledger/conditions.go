package ledger

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// conditions is the state of the node's pressure conditions.
type conditions struct {
	holding []v1.NodeConditionType
	// until holds when each condition ends, unless its cause is seen again.
	until map[v1.NodeConditionType]lifecycle.Instant
	// inherited holds those of an earlier agent, until the next measurement.
	inherited []v1.NodeConditionType
	// nodeRead is set once the API server's Node was seen, and told once an order has
	// said what holds.
	nodeRead, told bool
}

// inheritConditions takes on those that an earlier agent left on the Node. When it
// last saw their causes is not known, so each gets a whole transition period.
func (l *Ledger) inheritConditions(node *v1.Node) {
	p := &l.pressure
	if p.nodeRead || node.UID == "" {
		return
	}
	p.nodeRead = true
	for _, c := range node.Status.Conditions {
		if c.Status == v1.ConditionTrue && slices.ContainsFunc(p.alarms, func(a *alarm) bool { return a.Signal.condition() == c.Type && a.Least.some() }) {
			p.inherited = append(p.inherited, c.Type)
		}
	}
	l.setConditions(func(c v1.NodeConditionType) bool {
		return slices.Contains(p.holding, c) || slices.Contains(p.inherited, c)
	})
}

// reviewConditions follows a reading of the alarms.
func (l *Ledger) reviewConditions(now lifecycle.Instant) {
	p := &l.pressure
	for _, a := range p.alarms {
		if c := a.Signal.condition(); a.since != 0 || slices.Contains(p.inherited, c) {
			p.until[c] = now.Add(l.config.Protection.Transition)
		}
	}
	p.inherited = nil
	l.setConditions(func(c v1.NodeConditionType) bool { return p.until[c] >= now })
	if !p.told {
		p.told = true
		l.orders = append(l.orders, NoPressure{})
	}
}

func (l *Ledger) setConditions(holds func(v1.NodeConditionType) bool) {
	p := &l.pressure
	holding := slices.DeleteFunc([]v1.NodeConditionType{v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure},
		func(c v1.NodeConditionType) bool { return !holds(c) })
	if !slices.Equal(holding, p.holding) {
		p.holding, p.told = holding, true
		l.orders = append(l.orders, Pressure{Conditions: holding})
	}
}
