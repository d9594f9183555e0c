package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#104454
func TestInitContainerThatLosesAChildToTheOOMKillerHasFailed(t *testing.T) {
	t.Parallel()
	onBothRuntimes(t, func(t *testing.T, opts lab.NodeOptions) {
		// Otherwise, on cgroup v2, the shell dies with its child.
		opts.Config = map[string]any{"singleProcessOOMKill": true}
		n := startNode(t, opts)
		for name, policy := range map[string]v1.RestartPolicy{"never": v1.RestartPolicyNever, "retry": v1.RestartPolicyOnFailure} {
			first := script("init", `note start; [ -e /journal/$POD.tried ] && exit 0; touch /journal/$POD.tried; tail /dev/zero; sleep 1; exit 0`)
			first.Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse("32Mi")}
			pod := n.pod(name, policy, exits("app", 0))
			pod.Spec.InitContainers = []v1.Container{first}
			n.create(pod)
		}
		if end := statusOf(n.await("never", phase(v1.PodFailed), exited("init", 0)), "init").State.Terminated; end.Reason != "OOMKilled" {
			t.Errorf("the init container's reason is %s", end.Reason)
		}
		n.journalIs("never", "init start")
		n.await("retry", phase(v1.PodSucceeded), restarted("init", 1))
		n.journalIs("retry", "init start", "init start", "app start")
	})
}

// slowRunc holds the first creation of the container "app" until the flag "resume" is raised.
const slowRunc = `#!/bin/sh
for arg; do [ "$last" = --bundle ] && bundle=$arg; last=$arg; done
if [ -n "$bundle" ] && grep -q 'container-name":"app"' "$bundle/config.json" && mkdir %[1]s/held 2>/dev/null; then
	until [ -e %[1]s/resume ]; do sleep 0.05; done
fi
exec runc "$@"
`

// wrapRunc has containerd call a script in place of runc.
func (n *node) wrapRunc(script string) {
	n.t.Helper()
	wrapper := filepath.Join(n.Dir, "wrapped-runc")
	n.writeFile(wrapper, script, 0o755)
	n.reconfigureRuntime("containerd.toml", `BinaryName = "[^"]*"`, fmt.Sprintf("BinaryName = %q", wrapper))
}

func TestStartThatTheAgentsDeathInterruptsRunsOnce(t *testing.T) {
	t.Parallel()
	onBothContainerds(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		n.wrapRunc(fmt.Sprintf(slowRunc, n.journalDir()))
		n.create(n.pod("p", v1.RestartPolicyNever, exits("app", 0)))
		n.eventually(func() error {
			_, err := os.Stat(filepath.Join(n.journalDir(), "held"))
			return err
		})
		n.killAgent()
		n.startAgent()
		n.raise("resume")
		n.await("p", terminal)
		n.await("p", phase(v1.PodSucceeded), restarted("app", 0))
		n.awaitEvent("p", "StartInterrupted", "context canceled")
		n.journalIs("p", "app start")
	})
}

func TestFrozenRuntimeFailsNoProbe(t *testing.T) {
	t.Parallel()
	onBothContainerds(t, func(t *testing.T, opts lab.NodeOptions) {
		n := startNode(t, opts)
		app := polite("app")
		app.LivenessProbe = execProbe("note probe; [ ! -e /journal/hang ] || exec sleep 60")
		app.LivenessProbe.TimeoutSeconds = 3
		before := n.run(n.server("p", app))
		n.awaitNote("p", "app probe", 1)

		// The call gives up 5 s after the timeout, and the runtime is back in time for the check that follows.
		n.Runtime.Signal(syscall.SIGSTOP)
		time.Sleep(11 * time.Second)
		n.Runtime.Signal(syscall.SIGCONT)
		n.awaitEvent("p", "Unhealthy", "the container runtime was not answering")
		n.awaitNote("p", "app probe", len(n.noted("p", "app probe"))+2)
		n.untouched(before)

		n.raise("hang")
		n.awaitNote("p", "app TERM", 1)
	})
}

func TestOrphanWithoutARecordRunsItsPreStopHook(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.Lifecycle = &v1.Lifecycle{PreStop: execHook("note preStop")}
	web := politely("web", `mkdir /tmp/cgi-bin; printf '#!/bin/sh\ntouch /journal/drained; echo\n' >/tmp/cgi-bin/drain; chmod +x /tmp/cgi-bin/drain; httpd -p 8080 -h /tmp; note serving`)
	web.Ports = []v1.ContainerPort{{Name: "admin", ContainerPort: 8080}}
	web.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Path: "/cgi-bin/drain", Port: intstr.FromString("admin")}}}
	n.create(n.server("exec", app), n.server("http", web))
	n.awaitNote("exec", "app start", 1)
	n.awaitNote("http", "web serving", 1)

	n.killAgent()
	n.must(os.RemoveAll(filepath.Join(n.RootDir, "records")))
	n.delete("exec", 0)
	n.delete("http", 0)
	n.startAgent()
	n.awaitEmpty()
	n.journalIs("exec", "app start", "app preStop", "app TERM")
	if _, err := os.Stat(filepath.Join(n.journalDir(), "drained")); err != nil {
		t.Errorf("the HTTP hook did not run: %v", err)
	}
}

func TestTerminationMessageOutlastsALackOfDescriptors(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	n.run(n.pod("p", v1.RestartPolicyNever, politely("app", "await end; echo -n farewell >/dev/termination-log; exit 1")))
	var limit unix.Rlimit
	n.must(unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, nil, &limit))
	n.must(unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}, nil))
	hasMessage := func(text string) state {
		return container("app", "with the message "+text, func(s v1.ContainerStatus) bool {
			return s.State.Terminated != nil && strings.Contains(s.State.Terminated.Message, text)
		})
	}
	n.raise("end")
	n.await("p", hasMessage("too many open files"))
	n.must(unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, &limit, nil))
	n.await("p", phase(v1.PodFailed), hasMessage("farewell"))
}
