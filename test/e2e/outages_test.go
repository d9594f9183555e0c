package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

// outlast waits through an outage, and checks that the agent does not keep logging it.
func (n *node) outlast() {
	n.t.Helper()
	time.Sleep(4 * time.Second)
	before := n.Agent.Output()
	time.Sleep(6 * time.Second)
	// A part of the agent with a slow period may only now be noticing.
	if since := strings.TrimPrefix(n.Agent.Output(), before); strings.Count(since, "\n") > 2 {
		n.t.Errorf("the agent keeps logging an outage:\n%s", since)
	}
}

func TestRuntimeRestartTouchesNoPodAndHidesNoExit(t *testing.T) {
	t.Parallel()
	onBothContainerds(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		probed := readyUnless("sick", polite("app"))
		probed.LivenessProbe = execProbe("true")
		steady, checked := n.run(n.server("steady", polite("app"))), n.run(n.server("probed", probed))
		n.run(n.pod("ends", v1.RestartPolicyNever, exitsOn("app", "end", 3)))

		n.must(n.Runtime.Stop(syscall.SIGKILL))
		n.raise("end")
		n.awaitNote("ends", "app exit", 1)
		n.create(n.server("late", polite("app")))
		n.outlast()
		n.must(n.StartRuntime(n.ctx))
		back := time.Now()

		// containerd 2.4 takes a task that has no processes for a leak, and drops its exit code. The shim has told the agent.
		n.within(5*time.Second, "runtime back to exit reported", back, n.await("ends", phase(v1.PodFailed), exited("app", 3)).At)
		n.await("late", ready)
		n.untouched(steady)
		n.untouched(checked)
		for _, pod := range []string{"steady", "probed", "late"} {
			n.journalIs(pod, "app start")
		}
		n.journalIs("ends", "app start", "app exit")

		// Exits are seen promptly again: by events, if the runtime has them.
		n.run(n.pod("after", v1.RestartPolicyNever, exitsOn("app", "after", 0)))
		n.raise("after")
		n.within(2*time.Second, "exit to terminal phase", n.awaitNote("after", "app exit", 1), n.await("after", terminal).At)
	})
}

func TestAgentWaitsForItsRuntimeAndAPIServer(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Runtime: containerd(), Relay: true})
	n.must(n.Runtime.Stop(syscall.SIGTERM))
	n.Relay.Cut()
	n.startAgent()
	n.outlast()
	n.must(n.StartRuntime(n.ctx))
	n.must(n.Relay.Restore())
	n.eventually(n.isReady(v1.ConditionTrue))
	n.runCanary()
}

func TestAPIServerOutageStopsNoPod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Relay: true})
	steady := n.run(n.server("steady", polite("app")))
	n.run(n.server("doomed", polite("app")))
	n.run(n.pod("ends", v1.RestartPolicyNever, exitsOn("app", "end", 3)))
	n.run(n.server("crashes", politely("app", "await crash; rm /journal/crash; exit 1")))

	n.Relay.Cut()
	n.raise("end")
	n.raise("crash")
	n.awaitNote("crashes", "app start", 2)
	n.delete("doomed", 30)
	n.create(n.server("late", polite("app")))
	n.outlast()
	n.journalIs("doomed", "app start")

	n.must(n.Relay.Restore())
	n.await("ends", phase(v1.PodFailed), exited("app", 3))
	n.await("crashes", ready, restarted("app", 1))
	n.await("doomed", gone)
	n.await("late", ready)
	n.untouched(steady)
	n.journalIs("steady", "app start")
}

func TestAgentRestartDuringAPIServerOutageStopsNoPod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Relay: true})
	steady := n.run(n.server("steady", polite("app")))
	n.Relay.Cut()
	n.killAgent()
	n.startAgent()
	n.outlast()
	n.must(n.Relay.Restore())
	n.runCanary()
	n.untouched(steady)
	n.journalIs("steady", "app start")
}

func TestSIGTERMLeavesPodsRunning(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	before := n.run(n.server("web", httpd("app", "80", "hello")))
	asked := time.Now()
	n.Agent.Signal(syscall.SIGTERM)
	code, err := n.Agent.Wait(patience)
	n.must(err)
	n.within(3*time.Second, "SIGTERM to exit", asked, time.Now())
	if code != 0 {
		t.Errorf("the agent exited with %d, want 0", code)
	}
	n.awaitHTTP(before.Status.PodIP, 80, "hello")
	n.startAgent()
	n.runCanary()
	n.untouched(before)
	n.journalIs("web", "app start")
}
