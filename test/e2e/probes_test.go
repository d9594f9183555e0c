package e2e

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// listen opens the node's port on the host's network, to stand in for a pod's server.
func (n *node) listen() net.Listener {
	n.t.Helper()
	listener, err := net.Listen("tcp", fmt.Sprint(lab.HostIP, ":", n.hostPort()))
	n.must(err)
	return listener
}

func TestEachKindOfProbeFollowsItsTarget(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	server, healthServer := grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, healthServer)
	healthServer.Shutdown()
	go server.Serve(n.listen()) //nolint:errcheck // it ends with the test
	defer server.Stop()

	handlers := map[string]v1.ProbeHandler{
		"exec": {Exec: &v1.ExecAction{Command: []string{"test", "-e", "/journal/up"}}},
		"http": {HTTPGet: &v1.HTTPGetAction{Port: intstr.FromString("web"), Path: "/up"}},
		"tcp":  {TCPSocket: &v1.TCPSocketAction{Port: intstr.FromInt(81)}},
		"grpc": {GRPC: &v1.GRPCAction{Port: int32(n.hostPort())}},
	}
	for name, handler := range handlers {
		app := politely("app", "httpd -p 80 -h /journal; await up; httpd -f -p 81 & await down; kill $!")
		app.Ports = []v1.ContainerPort{{Name: "web", ContainerPort: 80}}
		if name == "grpc" {
			app = polite("app")
		}
		app.ReadinessProbe = &v1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 2}
		pod := n.server(name, app)
		pod.Spec.HostNetwork = name == "grpc"
		n.create(pod)
	}
	for name := range handlers {
		n.awaitEvent(name, "Unhealthy", "Readiness probe failed")
		n.never(name, ready)
	}
	n.raise("up")
	healthServer.Resume()
	for name := range handlers {
		n.await(name, ready)
	}
	n.lower("up")
	n.raise("down")
	healthServer.Shutdown()
	for name := range handlers {
		n.await(name, newerThan(n.await(name, ready).Pod), not(ready))
		n.journalIs(name, "app start")
	}
}

func TestEarlyTriesFindAServerSoonAfterItOpens(t *testing.T) {
	n := startNode(t, lab.NodeOptions{})
	app := politely("app", "sleep 1.5; httpd -p 80; note open")
	app.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: intstr.FromInt(80)}}}
	pod := n.run(n.server("p", app))
	n.within(500*time.Millisecond, "open port to Ready", n.awaitNote("p", "app open", 1), pod.At)
}

func TestStartupProbeHoldsBackLivenessWhichRestarts(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.StartupProbe, app.LivenessProbe = execProbe("test -e /journal/up"), execProbe("! rm /journal/dead")
	app.StartupProbe.FailureThreshold = 60
	n.raise("dead")
	n.create(n.server("p", app))
	n.awaitEvent("p", "Unhealthy", "Startup probe failed")
	time.Sleep(2 * time.Second)
	n.never("p", ready)
	n.journalIs("p", "app start")

	n.raise("up")
	n.await("p", ready, restarted("app", 1))
	n.awaitEvent("p", "Killing", "liveness")
	n.journalIs("p", "app start", "app TERM", "app start")

	app.StartupProbe = execProbe("false")
	app.StartupProbe.FailureThreshold = 2
	n.create(n.pod("never-up", v1.RestartPolicyNever, app))
	n.await("never-up", terminal)
	n.journalIs("never-up", "app start", "app TERM")
	n.never("never-up", ready)
}

// kubernetes#106682
func TestProbeThatCannotRunIsReportedAndKillsNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.LivenessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"/no/such/probe"}}}, PeriodSeconds: 1}
	before := n.run(n.server("p", app))
	n.awaitEvent("p", "Unhealthy", "/no/such/probe")
	time.Sleep(5 * time.Second)
	n.untouched(before)
	why := exec.CommandContext(t.Context(), n.Agent.Argv[0], "why", "--root-dir", n.RootDir, "--namespace", n.Name, "p")
	n.contains("keelet why", n.output(why), "/no/such/probe")
}

// kubernetes#129552
func TestReadinessFallsDuringTermination(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	a := script("a", "trap 'touch /tmp/draining; sleep 5; note exit; exit 0' TERM; note start; idle")
	a.ReadinessProbe = execProbe("! test -e /tmp/draining")
	a.ReadinessProbe.PeriodSeconds, a.ReadinessProbe.FailureThreshold = 5, 3
	before := n.run(n.server("p", a, stubborn("b")))
	n.delete("p", 60)
	n.within(2*time.Second, "exit to unready", n.awaitNote("p", "a exit", 1), n.await("p", newerThan(before.Pod), not(ready)).At)
}

// kubernetes#110070
func TestProbesThatTimeOutDoNotOverlap(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	var tries, inFlight atomic.Int32
	lab.Intercept(n.Proxy, func(ctx context.Context, _ *cri.ExecSyncRequest, forward func(context.Context) (*cri.ExecSyncResponse, error)) (*cri.ExecSyncResponse, error) {
		tries.Add(1)
		if inFlight.Add(1) > 1 {
			// The proxy learns that the agent gave up a call only a moment later.
			if time.Sleep(200 * time.Millisecond); inFlight.Load() > 1 {
				t.Error("two probes are in flight")
			}
		}
		defer inFlight.Add(-1)
		return forward(ctx)
	})
	app := polite("app")
	app.ReadinessProbe = execProbe("sleep 3600 & wait")
	app.ReadinessProbe.TimeoutSeconds, app.ReadinessProbe.PeriodSeconds = 1, 2
	n.create(n.server("p", app))
	n.await("p", running("app"))
	time.Sleep(20 * time.Second)
	if got := tries.Load(); got == 0 || got > 20 {
		t.Errorf("%d probes ran in 20s", got)
	}
	n.never("p", ready)
}
