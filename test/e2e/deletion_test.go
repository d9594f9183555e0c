package e2e

// Tests that deletion pre-empts other work, and that its deadline is absolute.

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#116032
func TestDeletionCancelsPostStart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.Lifecycle = &v1.Lifecycle{PostStart: execHook("note hook; sleep 3600")}
	n.create(n.server("p", app))
	n.awaitNote("p", "app start", 1)
	n.awaitNote("p", "app hook", 1)
	deleted := n.delete("p", 5)
	n.within(2*time.Second, "delete to TERM", deleted, n.awaitNote("p", "app TERM", 1))
	n.within(10*time.Second, "delete to gone", deleted, n.await("p", gone).At)
}

// kubernetes#125050
func TestDeletionCancelsAPull(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	registry := n.registry()
	resume := registry.Stall()
	n.create(n.pulling("p", n.push(registry, "slow:1")))
	n.awaitDownloads(registry, 1)
	n.within(5*time.Second, "delete to gone", n.delete("p", 30), n.await("p", gone).At)
	resume()
	n.runCanary()
	n.drain()
	n.journalIs("p")
}

// kubernetes#115459
func TestDeletionCancelsAMount(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.create(mount(n.server("p", polite("app")), "config", configMapVolume("absent")))
	n.awaitEvent("p", "FailedMount", "absent")
	time.Sleep(5 * time.Second)
	n.within(5*time.Second, "delete to gone", n.delete("p", 30), n.await("p", gone).At)
	n.journalIs("p")
}

// kubernetes#140936
func TestBurstOfDeletionsDelaysNoOtherStatus(t *testing.T) {
	n := startNode(t, lab.NodeOptions{})
	names := numbered("p", 50)
	for _, name := range names {
		n.create(n.server(name, polite("app")))
	}
	for _, name := range names {
		n.await(name, ready)
		n.awaitNote(name, "app start", 1)
	}
	app := polite("app")
	app.ReadinessProbe = execProbe("if [ -e /journal/sick ]; then note failed; exit 1; fi")
	healthy := n.run(n.server("bystander", app))
	for _, name := range names {
		n.delete(name, 30)
	}
	n.raise("sick")
	n.within(2*time.Second, "failed probe to unready", n.awaitNote("bystander", "app failed", 1), n.await("bystander", newerThan(healthy.Pod), not(ready)).At)
	for _, name := range names {
		n.await(name, gone)
	}

	// A write that changes nothing is in the audit log, and not in the watch.
	unexplained, latest := map[string]int{}, map[string]v1.PodStatus{}
	writes, err := n.PodWrites()
	n.must(err)
	for _, write := range writes {
		if write.Object.Subresource == "status" && write.Response.Code == 200 {
			unexplained[write.Object.Name]++
		}
	}
	for _, v := range n.history.Versions() {
		if before, seen := latest[v.Name]; seen && !equality.Semantic.DeepEqual(before, v.Status) {
			unexplained[v.Name]--
		}
		latest[v.Name] = v.Status
	}
	for _, name := range names {
		if unexplained[name] != 0 {
			t.Errorf("%s had %d more writes than changes of status", name, unexplained[name])
		}
	}
}

// kubernetes#83916, and cri-o#8030 where a container's stop calls cannot overlap.
func TestSecondDeletionShortensTheGrace(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	hooked := stubborn("app")
	hooked.Lifecycle = &v1.Lifecycle{PreStop: execHook("sleep 3600")}
	pods := map[string]v1.Container{"plain": stubborn("app"), "hooked": hooked, "serialised": stubborn("app")}
	for name, app := range pods {
		n.run(n.server(name, app))
	}
	id, turn := n.containers("serialised", cri.ContainerState_CONTAINER_RUNNING)[0].Id, make(chan struct{}, 1)
	lab.Intercept(n.Proxy, func(ctx context.Context, request *cri.StopContainerRequest, forward func(context.Context) (*cri.StopContainerResponse, error)) (*cri.StopContainerResponse, error) {
		if request.ContainerId == id {
			turn <- struct{}{}
			defer func() { <-turn }()
		}
		return forward(ctx)
	})

	for name := range pods {
		n.delete(name, 120)
	}
	time.Sleep(5 * time.Second)
	again := time.Now()
	for name := range pods {
		n.delete(name, 10)
	}
	for name := range pods {
		n.within(12*time.Second, "second delete to death of "+name, again, n.await(name, exited("app", 137)).At)
	}
}

// kubernetes#115817
func TestPreStopIsChargedToTheGrace(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := stubborn("app")
	app.Lifecycle = &v1.Lifecycle{PreStop: execHook("note hook; sleep 3600")}
	n.run(n.server("p", app))
	n.about(22*time.Second, "delete to death", n.delete("p", 20), n.awaitDead("p"))
	n.journalIs("p", "app start", "app hook", "app TERM")
}

// kubernetes#118472
func TestPodThatIsRejectedAndDeletedGoes(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("10000")}
	n.create(n.server("seen", app))
	n.contains("the reason", n.await("seen", phase(v1.PodFailed)).Status.Reason, "OutOfcpu")

	n.killAgent()
	n.create(n.server("unseen", app))
	n.delete("unseen", 30)
	n.within(10*time.Second, "start to gone", n.startAgent(), n.await("unseen", gone).At)
	n.journalIs("unseen")
}

// virtual-kubelet#907
func TestLateDeletionSparesTheNameSuccessor(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	old := n.run(n.server("p", stubborn("old")))
	deleted := n.delete("p", 15)
	n.awaitNote("p", "old TERM", 1)
	n.delete("p", 0)
	n.create(n.server("p", polite("new")))
	successor := n.await("p", not(hasUID(old.UID)), ready)
	time.Sleep(time.Until(deleted.Add(20 * time.Second)))
	n.untouched(successor)
	n.never("p", hasUID(successor.UID), container("old", "listed", func(s v1.ContainerStatus) bool { return s.Name != "" }))
	if alive := n.containers("p", cri.ContainerState_CONTAINER_RUNNING); len(alive) != 1 || alive[0].Metadata.Name != "new" {
		t.Errorf("running: %v, want only the new container", alive)
	}
}
