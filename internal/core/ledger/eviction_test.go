package ledger_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/base/podspec"
	"github.com/keelet/keelet/internal/core/eviction"
	"github.com/keelet/keelet/internal/core/ledger"
	"github.com/keelet/keelet/internal/core/lifecycle"
)

// restarted returns a ledger with a threshold on the disk and a transition period of a minute.
func restarted(least eviction.Amount) *ledger.Ledger {
	c := config(podspec.SourceAPI)
	c.Protection.Policy = eviction.Policy{Thresholds: []eviction.Threshold{{Signal: eviction.NodeFSAvailable, Least: least}}, Transition: time.Minute}
	l, _ := ledger.New(c, nil)
	l.Listed("", nil)
	return l
}

// nodeUnderPressure returns the Node as an agent left it that was short of disk and memory.
func nodeUnderPressure() *v1.Node {
	n := node()
	n.UID = "node"
	n.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeMemoryPressure, Status: v1.ConditionTrue}, {Type: v1.NodeDiskPressure, Status: v1.ConditionTrue},
	}
	return n
}

// measureEmptyDisk answers a tick with the stats of an empty disk.
func measureEmptyDisk(l *ledger.Ledger, after time.Duration) []ledger.Order {
	now := lifecycle.Instant(1).Add(after)
	stats := &backend.Stats{Node: backend.NodeStats{Filesystem: &backend.FilesystemStats{Capacity: 1000, Available: 1000}}}
	return l.Measured(now, l.Tick(now)[0].(ledger.Measure).Scope, stats)
}

func expectPressure(t *testing.T, orders []ledger.Order, want string) {
	t.Helper()
	var said []string
	for _, order := range orders {
		if o, ok := order.(ledger.Pressure); ok {
			said = append(said, fmt.Sprint(o.Conditions))
		}
		if _, ok := order.(ledger.NoPressure); ok {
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
			l := restarted(eviction.Amount{Percent: 10})
			expectPressure(t, l.SetNode(node()), "") // The agent makes this Node up while the API server is unreachable.
			if measuredFirst {
				expectPressure(t, measureEmptyDisk(l, 0), "none")
			}
			// No threshold could have caused the other condition.
			expectPressure(t, l.SetNode(nodeUnderPressure()), "[DiskPressure]")
			expect(t, l.Put(podspec.SourceAPI, pod(t, "early", "")), "early rejected Evicted")
			expectPressure(t, measureEmptyDisk(l, 10*time.Second), "")
			expectPressure(t, measureEmptyDisk(l, 70*time.Second), "")
			expectPressure(t, measureEmptyDisk(l, 80*time.Second), "[]")

			// By now the Node only shows what this agent wrote.
			expectPressure(t, l.SetNode(nodeUnderPressure()), "")
			expect(t, l.Put(podspec.SourceAPI, pod(t, "late", "")), "late admitted")
		})
	}
}

func TestPressureIsNotInheritedForAThresholdThatIsOff(t *testing.T) {
	for _, off := range []eviction.Amount{{}, {Percent: 100}} {
		l := restarted(off)
		expectPressure(t, l.SetNode(nodeUnderPressure()), "")
		expectPressure(t, measureEmptyDisk(l, 0), "none")
		expectPressure(t, measureEmptyDisk(l, 10*time.Second), "")
	}
}

func TestNoPodIsEvictedOnceTheCauseHasGone(t *testing.T) {
	for used, wantEviction := range map[uint64]bool{950: true, 10: false} {
		c := config(podspec.SourceAPI)
		c.Protection.Thresholds = []eviction.Threshold{{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: 100}}}
		l, _ := ledger.New(c, nil)
		l.SetNode(node())
		l.Listed("", nil)
		l.Put(podspec.SourceAPI, pod(t, "a", ""))
		answer := func(orders []ledger.Order, used uint64) []ledger.Order {
			stats := &backend.Stats{Pods: []backend.PodStats{{Ref: backend.PodRef{UID: "a"}}}}
			stats.Node.Memory = &backend.MemoryStats{Limit: 1000, WorkingSet: used}
			return l.Measured(1, orders[len(orders)-1].(ledger.Measure).Scope, stats)
		}
		if orders := answer(answer(l.Tick(1), 950), used); len(orders) > 0 != wantEviction {
			t.Errorf("with %d of 1000 used when the pods are measured: got %v", used, orders)
		}
	}
}

func TestOnlyOrdinaryPodsWithReservationsAreEvicted(t *testing.T) {
	c := config(podspec.SourceAPI, podspec.SourceFile)
	c.Protection.Thresholds = []eviction.Threshold{{Signal: eviction.MemoryAvailable, Least: eviction.Amount{Quantity: 100}}}
	l, _ := ledger.New(c, nil)
	unbounded := node()
	unbounded.Status.Allocatable = nil
	l.SetNode(unbounded)
	l.Listed("", nil)
	l.Put(podspec.SourceAPI, pod(t, "critical", "priority: 2000000000"))
	l.Put(podspec.SourceFile, pod(t, "static", ""))
	l.Put(podspec.SourceAPI, pod(t, "pending", "hostname: lacking"))
	l.Put(podspec.SourceAPI, pod(t, "rejected", "hostname: forbidden"))
	l.Put(podspec.SourceAPI, pod(t, "important", "priority: 1"))
	l.Put(podspec.SourceAPI, pod(t, "plain", ""))

	stats := &backend.Stats{}
	stats.Node.Memory = &backend.MemoryStats{Limit: 1000, WorkingSet: 950}
	var victims []types.UID
	for orders := l.Tick(1); len(orders) > 0; orders = orders[1:] {
		if measure, ok := orders[0].(ledger.Measure); ok {
			orders = append(orders, l.Measured(1, measure.Scope, stats)...)
		}
		tell, _ := orders[0].(ledger.Tell)
		if _, ok := tell.Input.(lifecycle.Evict); ok {
			victims = append(victims, tell.UID)
			orders = slices.Concat(orders, l.Notice(tell.UID, lifecycle.ResourcesFreed), l.Notice(tell.UID, lifecycle.StorageFreed))
		}
	}
	if !slices.Equal(victims, []types.UID{"plain", "important"}) {
		t.Errorf("evicted: %v", victims)
	}
}

func TestImagesOfPodsThatMayStillStartAreNeeded(t *testing.T) {
	c := config(podspec.SourceAPI)
	c.Protection.Images.MaxAge, c.Backends = time.Hour, map[string]ledger.Backend{"": {CollectsImages: true}}
	l, _ := ledger.New(c, nil)
	l.SetNode(node())
	l.Listed("", nil)
	l.Put(podspec.SourceAPI, pod(t, "a", "initContainers: [{name: i, image: init}]\ncontainers: [{name: app, image: app}]\nvolumes: [{name: v, image: {reference: data}}]"))
	l.Put(podspec.SourceAPI, pod(t, "finished", "containers: [{name: app, image: old}]"))
	l.Notice("finished", lifecycle.ResourcesFreed)
	if needed := l.Tick(1)[0].(ledger.ListImages).Needed; !slices.Equal(needed, []string{"app", "data", "init"}) {
		t.Errorf("needed: %v", needed)
	}
}
