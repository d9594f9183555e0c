package e2e

// Tests that a pod's status follows the facts, whoever else writes to it.

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#128820
func TestExitDuringTerminationIsShown(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", polite("quick"), stubborn("slow")))
	deleted := n.delete("p", 60)
	unready := container("quick", "unready", func(s v1.ContainerStatus) bool { return !s.Ready })
	n.within(3*time.Second, "delete to exit shown", deleted, n.await("p", exited("quick", 0), unready, running("slow"), not(ready)).At)
}

// kubernetes#58711. The checks that end every test hold the rest of it.
func TestDeletionNeverRewritesAResult(t *testing.T) {
	n := startNode(t, lab.NodeOptions{})
	names := numbered("p", 100)
	var deletions sync.WaitGroup
	for _, name := range names {
		n.create(n.pod(name, v1.RestartPolicyNever, exits("app", 2)))
		deletions.Go(func() {
			time.Sleep(rand.N(3 * time.Second))
			if err := n.pods.Delete(n.ctx, name, metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		})
		// At this pace deletions meet pods in every stage, and not only in the first.
		time.Sleep(150 * time.Millisecond)
	}
	deletions.Wait()
	finished := 0
	for _, name := range names {
		if exited("app", 2).holds(n.await(name, gone)) {
			finished++
		}
		n.never(name, phase(v1.PodSucceeded))
		n.never(name, exited("app", 0))
	}
	if t.Logf("%d pods had run to their end", finished); finished == 0 {
		t.Error("want some")
	}
}

// kubernetes#98718
func TestActiveDeadlineFailsAPodOnlyOnceItHasStopped(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	pod := n.server("p", script("app", "trap 'note TERM' TERM; note start; while :; do note beat; sleep 0.25; done"))
	pod.Spec.ActiveDeadlineSeconds, pod.Spec.TerminationGracePeriodSeconds = new(int64(5)), new(int64(10))
	created := n.create(pod)
	n.about(5*time.Second, "create to TERM", created, n.awaitNote("p", "app TERM", 1))
	end := n.await("p", phase(v1.PodFailed))
	n.about(15*time.Second, "create to Failed", created, end.At)
	n.contains("the reason", end.Status.Reason, "DeadlineExceeded")
	time.Sleep(time.Second)
	if beats := n.noted("p", "app beat"); beats[len(beats)-1].After(end.At) {
		t.Error("the container ran on after the pod had failed")
	}
}

// kubernetes#125370
func TestPodIPOutlivesThePod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.create(n.pod("p", v1.RestartPolicyNever, script("app", "sleep 2")))
	addressed := state{"with an IP", func(v lab.Version) bool { return v.Status.PodIP != "" }}
	first := n.await("p", addressed)
	n.await("p", phase(v1.PodSucceeded))
	n.restartAgent()
	n.drain()
	n.never("p", newerThan(first.Pod), not(addressed))
}

// readyPair runs an API pod and a static pod, and returns their names.
func (n *node) readyPair() []string {
	n.t.Helper()
	n.create(n.server("api", readyUnless("sick", polite("app"))))
	names := []string{"api", n.writeStatic(n.static("static", readyUnless("sick", polite("app"))))}
	for _, name := range names {
		n.await(name, ready)
	}
	return names
}

// kubernetes#89155 and kubernetes#80968
func TestDamagedStatusIsRepaired(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	for _, name := range n.readyPair() {
		truth := n.get(name)
		n.setCondition(name, "example.com/foreign", v1.ConditionTrue)
		whole := state{"as it was", func(v lab.Version) bool {
			return v.Ready() && v.Status.Phase == v1.PodRunning && equality.Semantic.DeepEqual(statuses(v), statuses(truth)) &&
				equality.Semantic.DeepEqual(v.Status.PodIPs, truth.Status.PodIPs)
		}}
		for _, damage := range []string{
			`{"conditions":[{"type":"Ready","status":"False"}]}`,
			`{"phase":"Pending","containerStatuses":null}`,
			`{"podIP":"10.127.0.1","podIPs":[{"$patch":"replace"},{"ip":"10.127.0.1"}]}`,
		} {
			began := time.Now()
			repaired := n.await(name, newerThan(n.forge(name, damage)), whole, condition("example.com/foreign", v1.ConditionTrue))
			n.within(time.Second, "repair of "+damage, began, repaired.At)
		}
		n.journalIs(name, "app start")
	}
}

// kubernetes#80968, with the real node controller.
func TestReadinessReturnsAfterTheNodeWasUnknown(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	marked := map[string]*v1.Pod{}
	for _, name := range n.readyPair() {
		marked[name] = n.get(name).Pod
	}
	n.Agent.Signal(syscall.SIGSTOP)
	n.eventually(n.isReady(v1.ConditionUnknown))
	for name, before := range marked {
		marked[name] = n.await(name, newerThan(before), not(ready)).Pod
	}
	resumed := time.Now()
	n.Agent.Signal(syscall.SIGCONT)
	for name, unready := range marked {
		n.within(5*time.Second, "resume to Ready", resumed, n.await(name, newerThan(unready), ready).At)
		n.journalIs(name, "app start")
	}
	n.eventually(n.isReady(v1.ConditionTrue))
}

func TestForeignTerminalPhaseStopsThePod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", polite("app")))
	failed := n.forge("p", `{"phase":"Failed"}`)
	n.await("p", exited("app", 0))
	n.never("p", newerThan(failed), not(phase(v1.PodFailed)))
	n.journalIs("p", "app start", "app TERM")
}

// kubernetes#86485
func TestReadyFollowsItsGate(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	const gate = "example.com/gate"
	pod := n.server("p", polite("app"))
	pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: gate}}
	n.create(pod)
	for _, order := range [][2]v1.ConditionStatus{{v1.ConditionFalse, v1.ConditionTrue}, {v1.ConditionTrue, v1.ConditionFalse}} {
		for i := range 100 {
			n.setCondition("p", gate, order[i%2])
			time.Sleep(10 * time.Millisecond)
		}
		n.await("p", condition(v1.ContainersReady, v1.ConditionTrue))
		time.Sleep(2*time.Second + *slack)
		if v := n.get("p"); v.Condition(v1.PodReady).Status != order[1] || v.Condition(gate).Status != order[1] {
			t.Errorf("the gate was left %s, and the conditions are %v", order[1], v.Status.Conditions)
		}
	}
}

// virtual-kubelet#976
func TestStatusWritesUndoNoEdit(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.ReadinessProbe = execProbe("rm /tmp/flip || ! touch /tmp/flip")
	n.run(n.server("p", app))
	foreign := n.setCondition("p", "example.com/foreign", v1.ConditionTrue)
	for i := range 100 {
		n.patch("p", fmt.Sprintf(`{"metadata":{"labels":{"count":"%d"}}}`, i))
		time.Sleep(50 * time.Millisecond)
	}
	highest, flips, wasReady := 0, 0, false
	for _, v := range n.history.Versions() {
		count, _ := strconv.Atoi(v.Labels["count"]) // No label counts as zero.
		if count < highest {
			t.Errorf("the label went back from %d to %d", highest, count)
		}
		if v.Ready() != wasReady {
			flips++
		}
		highest, wasReady = count, v.Ready()
	}
	if flips < 3 {
		t.Errorf("readiness changed %d times, want it to change every second", flips)
	}
	n.never("p", newerThan(foreign), not(condition("example.com/foreign", v1.ConditionTrue)))
}

// virtual-kubelet#835
func TestStatusEchoesCauseNoWork(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("p", polite("app")))
	time.Sleep(time.Second) // The audit log trails the watch.
	before := n.writes("p")
	for i := range 100 {
		n.forge("p", fmt.Sprintf(`{"conditions":[{"type":"example.com/noise","status":"True","message":"%d"}]}`, i))
	}
	time.Sleep(2 * time.Second)
	if after := n.writes("p"); before == 0 || after != before {
		t.Errorf("%d writes before the noise and %d after, want some and no more", before, after)
	}
	n.within(3*time.Second, "delete to gone", n.delete("p", 300), n.await("p", gone).At)
}
