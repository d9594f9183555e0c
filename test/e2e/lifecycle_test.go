package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestSidecarsStartFirstAndStopLast(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	var sidecars []v1.Container
	for _, name := range []string{"outer", "inner"} {
		c := sidecar(lingering(name, 1))
		c.StartupProbe = execProbe(`grep -q "$POD $CONTAINER start" /journal/log`)
		c.StartupProbe.FailureThreshold = 60
		sidecars = append(sidecars, c)
	}
	deleted, finishes := n.server("deleted", lingering("app", 1)), n.pod("finishes", v1.RestartPolicyNever, exits("app", 0))
	deleted.Spec.InitContainers, finishes.Spec.InitContainers = sidecars, sidecars
	n.create(finishes)
	n.run(deleted)
	n.delete("deleted", 60)

	starts, stops := []string{"outer start", "inner start", "app start"}, []string{"inner TERM", "inner exit", "outer TERM", "outer exit"}
	n.await("deleted", gone)
	n.journalIs("deleted", slices.Concat(starts, []string{"app TERM", "app exit"}, stops)...)
	n.await("finishes", phase(v1.PodSucceeded))
	n.journalIs("finishes", slices.Concat(starts, stops)...)
}

func TestSidecarRestartsInAPodThatNeverDoes(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	pod := n.pod("p", v1.RestartPolicyNever, exitsOn("app", "end", 0))
	pod.Spec.InitContainers = []v1.Container{sidecar(script("helper", "trap 'exit 9' TERM; note start; await crash; rm /journal/crash; exit 1"))}
	n.run(pod)
	n.raise("crash")
	n.await("p", ready, restarted("helper", 1), restarted("app", 0))
	n.awaitNote("p", "helper start", 2)
	n.raise("end")
	n.await("p", phase(v1.PodSucceeded), exited("helper", 9))
}

func TestHooks(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	var calls tally
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { calls.add(r.URL.Path, 1) }))
	server.Listener.Close()
	server.Listener = n.listen()
	server.Start()
	defer server.Close()
	get := func(path string) *v1.LifecycleHandler {
		return &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Host: lab.HostIP, Port: intstr.FromInt(n.hostPort()), Path: path}}
	}
	nap := &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: 3}}
	for name, hooks := range map[string]*v1.Lifecycle{
		"exec":  {PostStart: execHook("sleep 1; note postStart"), PreStop: execHook("sleep 1; note preStop")},
		"http":  {PostStart: get("/postStart"), PreStop: get("/preStop")},
		"sleep": {PostStart: nap, PreStop: nap},
	} {
		first := polite("first")
		first.Lifecycle = hooks
		n.run(n.server(name, first, polite("second")))
	}
	if calls.of("/postStart") != 1 || calls.of("/preStop") != 0 {
		t.Errorf("HTTP hooks after the start: %v", calls.counts)
	}
	if wait := n.awaitNote("sleep", "second start", 1).Sub(n.awaitNote("sleep", "first start", 1)); wait < 2*time.Second {
		t.Errorf("the second container started %v after the first, want it to wait for the hook", wait)
	}

	deleted := n.delete("sleep", 30)
	n.delete("exec", 30)
	n.delete("http", 30)
	n.about(3*time.Second, "delete to TERM behind a hook", deleted, n.awaitNote("sleep", "first TERM", 1))
	n.within(time.Second, "delete to TERM beside a hook", deleted, n.awaitNote("sleep", "second TERM", 1))
	n.awaitEmpty()
	n.journalIs("exec", "first start", "first postStart", "second start", "second TERM", "first preStop", "first TERM")
	if calls.of("/postStart") != 1 || calls.of("/preStop") != 1 {
		t.Errorf("HTTP hooks after the end: %v", calls.counts)
	}
}

func TestFailedPostStartKillsTheContainer(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := script("app", "trap 'exit 5' TERM; touch /tmp/up; idle")
	app.Lifecycle = &v1.Lifecycle{PostStart: execHook("until [ -e /tmp/up ]; do sleep 0.1; done; exit 1")}
	n.create(n.pod("p", v1.RestartPolicyNever, app))
	n.await("p", phase(v1.PodFailed), exited("app", 5))
	n.awaitEvent("p", "FailedPostStartHook", "app")
	n.never("p", ready)
}

// onExitCode gives a container that is never restarted a rule for one exit code.
func onExitCode(code int32, action v1.ContainerRestartRuleAction, c v1.Container) v1.Container {
	c.RestartPolicy = new(v1.ContainerRestartPolicyNever)
	c.RestartPolicyRules = []v1.ContainerRestartRule{{Action: action, ExitCodes: &v1.ContainerRestartRuleOnExitCodes{
		Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{code},
	}}}
	return c
}

func TestRestartRuleOverridesThePolicy(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := script("app", "note start; mkdir /journal/once && exit 42; exit 7")
	n.create(n.pod("p", v1.RestartPolicyNever, onExitCode(42, v1.ContainerRestartRuleActionRestart, app)))
	n.await("p", phase(v1.PodFailed), exited("app", 7), restarted("app", 1))
	n.journalIs("p", "app start", "app start")
}

func TestRestartAllContainersKeepsTheSandbox(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	trigger := onExitCode(42, v1.ContainerRestartRuleActionRestartAllContainers, politely("trigger", "await pull; rm /journal/pull; exit 42"))
	pod := n.pod("p", v1.RestartPolicyNever, trigger, polite("app"))
	pod.Spec.InitContainers = []v1.Container{exits("init", 0)}
	before := n.run(pod)
	sandbox := n.sandbox("p").Id
	n.raise("pull")
	n.await("p", condition(v1.AllContainersRestarting, v1.ConditionTrue))
	after := n.await("p", ready, restarted("init", 1), restarted("trigger", 1), restarted("app", 1), not(condition(v1.AllContainersRestarting, v1.ConditionTrue)))
	if n.awaitNote("p", "app start", 2).Before(n.awaitNote("p", "init start", 2)) {
		t.Error("the app restarted before its init container")
	}
	if after.Status.PodIP != before.Status.PodIP || n.sandbox("p").Id != sandbox {
		t.Error("the pod has a new sandbox")
	}
	n.never("p", terminal)
}

func TestImageChangeRestartsOnlyThatContainer(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	image := n.push(n.registry(), "next:2")
	n.run(n.server("p", polite("app"), polite("other")))
	edited := n.patch("p", `{"spec":{"containers":[{"name":"app","image":"`+image+`"}]}}`)
	after := n.await("p", ready, restarted("app", 1), restarted("other", 0))
	n.contains("the image", statusOf(after, "app").Image, image)
	n.awaitNote("p", "app TERM", 1)
	if got := []int64{after.Status.ObservedGeneration, after.Condition(v1.PodReady).ObservedGeneration}; edited.Generation != 2 || got[0] != 2 || got[1] != 2 {
		t.Errorf("generation %d is observed as %v", edited.Generation, got)
	}
}

func TestTerminationMessages(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	logged := script("logged", "echo last words; exit 1")
	logged.TerminationMessagePolicy = v1.TerminationMessageFallbackToLogsOnError
	n.create(n.pod("p", v1.RestartPolicyNever, script("written", "echo -n farewell >/dev/termination-log"), logged))
	end := n.await("p", exited("written", 0), exited("logged", 1))
	for name, want := range map[string]string{"written": "farewell", "logged": "last words\n"} {
		if got := statusOf(end, name).State.Terminated.Message; got != want {
			t.Errorf("%s has the message %q, want %q", name, got, want)
		}
	}
}

func TestOOMKill(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	// The runtime watches for OOM kills only from a moment after the start.
	app := politely("app", "await grow; exec dd if=/dev/zero of=/dev/null bs=200M")
	app.Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse("32Mi")}
	n.run(n.pod("p", v1.RestartPolicyNever, app))
	n.raise("grow")
	n.await("p", phase(v1.PodFailed), exited("app", 137), container("app", "OOMKilled", func(s v1.ContainerStatus) bool {
		return s.State.Terminated.Reason == "OOMKilled"
	}))
}

// killSandbox kills a pod's pause process.
func (n *node) killSandbox(pod string) {
	n.t.Helper()
	status, err := n.CRI.PodSandboxStatus(n.ctx, &cri.PodSandboxStatusRequest{PodSandboxId: n.sandbox(pod).Id, Verbose: true})
	n.must(err)
	var info struct{ PID int }
	n.must(json.Unmarshal([]byte(status.Info["info"]), &info))
	if info.PID <= 1 {
		n.t.Fatalf("the sandbox of %s has the process ID %d", pod, info.PID)
	}
	n.must(syscall.Kill(info.PID, syscall.SIGKILL))
}

func TestDeadSandboxIsReplacedOnlyIfThePodMayRestart(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	pod := n.server("always", httpd("app", "80", "up"))
	pod.Spec.InitContainers = []v1.Container{exits("init", 0)}
	n.run(pod)
	n.run(n.pod("never", v1.RestartPolicyNever, script("app", "trap 'exit 1' TERM; note start; idle")))
	n.killSandbox("always")
	n.killSandbox("never")

	n.awaitHTTP(n.await("always", ready, restarted("app", 1)).Status.PodIP, 80, "up")
	n.journalIs("always", "init start", "app start", "app TERM", "init start", "app start")
	n.awaitEvent("always", "SandboxChanged", "")
	n.await("never", phase(v1.PodFailed))
	n.journalIs("never", "app start")
}
