package ledger_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// restarted returns a ledger with a threshold on the disk and a transition period of a minute.
func restarted(least ledger.Amount) *ledger.Ledger {
	c := config(podspec.SourceAPI)
	c.Protection = ledger.Protection{Thresholds: []ledger.Threshold{{Signal: ledger.NodeFSAvailable, Least: least}}, Transition: time.Minute}
	l, _ := ledger.New(c, nil)
	l.Listed("", nil)
	return l
}

// pressed returns the Node as an agent left it that was short of disk and memory.
func pressed() *v1.Node {
	n := node()
	n.UID = "node"
	n.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeMemoryPressure, Status: v1.ConditionTrue}, {Type: v1.NodeDiskPressure, Status: v1.ConditionTrue},
	}
	return n
}

// measureRoom finds the disk empty.
func measureRoom(l *ledger.Ledger, after time.Duration) []ledger.Order {
	now := lifecycle.Instant(1).Add(after)
	stats := &backend.Stats{Node: backend.NodeStats{Filesystem: &backend.FilesystemStats{Capacity: 1000, Available: 1000}}}
	return l.Measured(now, l.Tick(now)[0].(ledger.Measure).Scope, stats)
}

func expectPressure(t *testing.T, orders []ledger.Order, want string) {
	t.Helper()
	var said []string
	for _, order := range orders {
		switch o := order.(type) {
		case ledger.Pressure:
			said = append(said, fmt.Sprint(o.Conditions))
		case ledger.NoPressure:
			said = append(said, "none")
		}
	}
	if got := strings.Join(said, ", "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPressureIsInheritedForATransitionPeriod(t *testing.T) {
	for name, measuredFirst := range map[string]bool{"the Node comes first": false, "a measurement comes first": true} {
		t.Run(name, func(t *testing.T) {
			l := restarted(ledger.Amount{Percent: 10})
			expectPressure(t, l.SetNode(node()), "") // It is made up, while the API server is away.
			if measuredFirst {
				expectPressure(t, measureRoom(l, 0), "none")
			}
			// No threshold could have caused the other condition.
			expectPressure(t, l.SetNode(pressed()), "[DiskPressure]")
			expect(t, l.Put(podspec.SourceAPI, pod(t, "early", "")), "early rejected Evicted")
			expectPressure(t, measureRoom(l, 10*time.Second), "")
			expectPressure(t, measureRoom(l, 70*time.Second), "")
			expectPressure(t, measureRoom(l, 80*time.Second), "[]")

			// By now the Node only echoes this agent.
			expectPressure(t, l.SetNode(pressed()), "")
			expect(t, l.Put(podspec.SourceAPI, pod(t, "late", "")), "late admitted")
		})
	}
}

func TestPressureIsNotInheritedForAThresholdThatIsOff(t *testing.T) {
	for _, off := range []ledger.Amount{{}, {Percent: 100}} {
		l := restarted(off)
		expectPressure(t, l.SetNode(pressed()), "")
		expectPressure(t, measureRoom(l, 0), "none")
		expectPressure(t, measureRoom(l, 10*time.Second), "")
	}
}
