package e2e

// Tests that a restart of the agent is invisible, and that a reboot is survived.

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// KEP-4781 and kubernetes#100277
func TestRestartKeepsAReadyPodAsItIs(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.StartupProbe, app.ReadinessProbe = execProbe("note startup; sleep 2"), execProbe("note readiness; sleep 2")
	app.ReadinessProbe.PeriodSeconds = 600
	n.create(n.server("api", app))
	names := []string{"api", n.writeStatic(n.static("static", app))}
	before, writes := map[string]lab.Version{}, map[string]int{}
	for _, name := range names {
		before[name] = n.await(name, ready)
	}
	time.Sleep(time.Second) // The audit log trails the watch.
	for _, name := range names {
		writes[name] = n.writes(name)
	}

	n.killAgent()
	started := n.startAgent()
	for _, name := range names {
		n.within(time.Second, "start to readiness probe", started, n.awaitNote(name, "app readiness", 2))
	}
	n.runCanary()
	time.Sleep(4 * time.Second)
	for _, name := range names {
		n.untouched(before[name])
		if got := n.writes(name) - writes[name]; got != 0 {
			t.Errorf("%s was written %d times after the restart", name, got)
		}
		if got := len(n.noted(name, "app startup")); got != 1 {
			t.Errorf("the startup probe of %s ran %d times, want once", name, got)
		}
	}
}

// kubernetes#135795
func TestRestartKeepsUnreadyPodsUnready(t *testing.T) {
	n := startNode(t, lab.NodeOptions{})
	n.raise("sick")
	names := numbered("p", 10)
	for _, name := range names {
		n.create(n.server(name, readyUnless("sick", polite("app"))))
	}
	for _, name := range names {
		n.await(name, running("app"))
	}
	for range 5 {
		n.restartAgent()
	}
	for _, name := range names {
		n.never(name, ready)
		n.never(name, container("app", "ready", func(s v1.ContainerStatus) bool { return s.Ready }))
		n.journalIs(name, "app start")
	}
}

// KEP-4781
func TestChangeOfHealthDuringARestartIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.ReadinessProbe = execProbe("! test -e /journal/$POD")
	app.ReadinessProbe.PeriodSeconds = 600
	healthy := n.run(n.server("sickens", app))
	n.run(n.server("marked", app))

	n.killAgent()
	n.raise("sickens")
	marked := n.setCondition("marked", v1.PodReady, v1.ConditionFalse)
	started := n.startAgent()
	n.within(2*time.Second, "start to unready", started, n.await("sickens", newerThan(healthy.Pod), not(ready)).At)
	n.within(2*time.Second, "start to Ready again", started, n.await("marked", newerThan(marked), ready).At)
}

func TestRestartKeepsDeadlines(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.server("deleted", stubborn("app")))
	limited := n.server("limited", polite("app"))
	limited.Spec.ActiveDeadlineSeconds = new(int64(14))
	created, deleted := n.create(limited), n.delete("deleted", 10)
	time.Sleep(5 * time.Second)
	n.restartAgent()
	n.about(10*time.Second, "delete to death", deleted, n.awaitDead("deleted"))
	n.about(14*time.Second, "create to TERM", created, n.awaitNote("limited", "app TERM", 1))
}

// kubernetes#133066
func TestBackOffKeepsItsCurveAcrossARestart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"crashLoopBackOff": map[string]string{"maxContainerRestartPeriod": "13s"}}})
	n.create(n.server("p", exits("app", 1)))
	curve := []time.Duration{0, 10 * time.Second, 13 * time.Second, 13 * time.Second, 13 * time.Second}
	for i, gap := range curve {
		exit := n.awaitNote("p", "app start", i+1)
		if i == len(curve)-1 {
			time.Sleep(5 * time.Second)
			n.restartAgent()
		}
		n.about(gap, fmt.Sprint("gap ", i+1), exit, n.awaitNote("p", "app start", i+2))
	}
}

// kubernetes#90271
func TestPrunedInitContainerDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	api, static := n.server("api", polite("app")), n.static("static", polite("app"))
	api.Spec.InitContainers = []v1.Container{exits("init", 0)}
	static.Spec.InitContainers = api.Spec.InitContainers
	n.create(api)
	var before []lab.Version
	for _, name := range []string{"api", n.writeStatic(static)} {
		before = append(before, n.await(name, ready))
		dead := n.containers(name, cri.ContainerState_CONTAINER_EXITED)
		if len(dead) != 1 {
			t.Fatalf("%s has %d exited containers to prune", name, len(dead))
		}
		_, err := n.CRI.RemoveContainer(n.ctx, &cri.RemoveContainerRequest{ContainerId: dead[0].Id})
		n.must(err)
	}
	n.restartAgent()
	time.Sleep(2 * time.Second)
	for _, pod := range before {
		n.untouched(pod)
		n.never(pod.Name, newerThan(pod.Pod), not(condition(v1.PodInitialized, v1.ConditionTrue)))
		n.journalIs(pod.Name, "init start", "app start")
	}
}

// kubernetes#120247
func TestRebootRunsInitContainersFirst(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	helper := sidecar(politely("sidecar", "touch /tmp/up"))
	helper.StartupProbe = execProbe("test -e /tmp/up")
	helper.StartupProbe.FailureThreshold = 60
	pod := n.server("p", polite("app"))
	pod.Spec.InitContainers = []v1.Container{script("init", "note start; sleep 3; note end"), helper}
	n.run(pod)
	n.create(n.pod("done", v1.RestartPolicyNever, exits("app", 0)))
	n.await("done", phase(v1.PodSucceeded))
	n.run(n.pod("cut-short", v1.RestartPolicyNever, polite("app")))

	n.reboot()
	n.await("p", ready, restarted("app", 1), restarted("sidecar", 1))
	boot := []string{"init start", "init end", "sidecar start", "app start"}
	n.journalIs("p", slices.Concat(boot, boot)...)
	n.await("cut-short", phase(v1.PodFailed))
	n.journalIs("cut-short", "app start")
	n.journalIs("done", "app start")
}

// kubernetes#129385. No earlier version differs from the agent as much as the stock kubelet does.
func TestUpgradeRestartsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	pod := n.server("p", readyUnless("sick", polite("app")))
	pod.Spec.InitContainers = []v1.Container{exits("init", 0)}
	before := n.run(pod)
	n.must(n.Agent.Stop(syscall.SIGTERM))
	n.Agent.Argv[0] = lab.Agent(*agentFlag).Name
	n.startAgent()
	n.runCanary()
	time.Sleep(2 * time.Second)
	n.untouched(before)
	n.journalIs("p", "init start", "app start")
}

// kubernetes#99708
func TestRestartAdmitsNoPodAgain(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Flags: []string{"--node-labels=tier=gold"}})
	pod := n.server("p", polite("app"))
	pod.Spec.NodeSelector = map[string]string{"tier": "gold"}
	before := n.run(pod)

	n.killAgent()
	n.Agent.Argv = n.Agent.Argv[:len(n.Agent.Argv)-1]
	_, err := cluster.Client.CoreV1().Nodes().Patch(n.ctx, n.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"tier":null}}}`), metav1.PatchOptions{})
	n.must(err)
	n.startAgent()
	pod.Name = "newcomer"
	n.create(pod)
	n.contains("the reason", n.await("newcomer", phase(v1.PodFailed)).Status.Reason, "NodeAffinity")
	time.Sleep(2 * time.Second)
	n.untouched(before)
	n.journalIs("p", "app start")
}
