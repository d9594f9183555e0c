package eviction

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/internal/core/lifecycle"
	"github.com/keelet/keelet/internal/core/nodereport"
)

// conditions is the state of the node's pressure conditions.
type conditions struct {
	// current lists those that are true.
	current []v1.NodeConditionType
	// until says when each condition ends, unless its cause is seen again.
	until map[v1.NodeConditionType]lifecycle.Instant
	// inherited lists those of an earlier agent, until the next measurement.
	inherited []v1.NodeConditionType
	// nodeSeen is set once the API server's Node has been seen.
	nodeSeen bool
	// reported is set once an action has said which conditions are true.
	reported bool
}

// Conditions returns the pressure conditions that are true. The caller must not modify them.
func (m *Manager) Conditions() []v1.NodeConditionType { return m.conditions.current }

// InheritConditions takes over the conditions that an earlier agent left on the Node. When
// that agent last saw their causes is not known, so each gets a whole transition period.
// Only the first Node that comes from the API server counts.
func (m *Manager) InheritConditions(node *v1.Node) []Action {
	c := &m.conditions
	if c.nodeSeen || node.UID == "" {
		return nil
	}
	c.nodeSeen = true
	for _, found := range node.Status.Conditions {
		if found.Status == v1.ConditionTrue && m.canCause(found.Type) && !nodereport.OwnsCondition(node, found.Type) {
			c.inherited = append(c.inherited, found.Type)
		}
	}
	m.setConditions(func(condition v1.NodeConditionType) bool {
		return slices.Contains(c.current, condition) || slices.Contains(c.inherited, condition)
	})
	return m.flush()
}

// canCause reports whether one of the thresholds could make a condition true.
func (m *Manager) canCause(condition v1.NodeConditionType) bool {
	return slices.ContainsFunc(m.thresholds, func(t *thresholdState) bool {
		return t.Signal.condition() == condition && !t.Least.isNone()
	})
}

// updateConditions is called after the thresholds have been compared with new stats.
func (m *Manager) updateConditions(now lifecycle.Instant) {
	c := &m.conditions
	for _, t := range m.thresholds {
		if condition := t.Signal.condition(); t.crossed() || slices.Contains(c.inherited, condition) {
			c.until[condition] = now.Add(m.policy.Transition)
		}
	}
	c.inherited = nil
	m.setConditions(func(condition v1.NodeConditionType) bool { return c.until[condition] >= now })
	if !c.reported {
		c.reported = true
		m.emit(NoPressure{})
	}
}

func (m *Manager) setConditions(isTrue func(v1.NodeConditionType) bool) {
	c := &m.conditions
	current := slices.DeleteFunc([]v1.NodeConditionType{v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure},
		func(condition v1.NodeConditionType) bool { return !isTrue(condition) })
	if !slices.Equal(current, c.current) {
		c.current, c.reported = current, true
		m.emit(Pressure{Conditions: current})
	}
}
