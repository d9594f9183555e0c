package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

// lostExit is that of a container whose code nobody knows, with a message that says why.
func (n *node) lostExit(pod, why string) {
	n.t.Helper()
	end := statusOf(n.await(pod, phase(v1.PodFailed), exited("app", 137)), "app").State.Terminated
	n.contains("the exit", end.Reason+": "+end.Message, "ContainerStatusUnknown", why)
}

func TestExitCodeOutlastsTheRuntimeAndIsNeverMadeUp(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.Containerd24})
	n.run(n.pod("early", v1.RestartPolicyOnFailure, exitsOn("app", "early", 0), exitsOn("other", "last", 0)))
	n.run(n.pod("unseen", v1.RestartPolicyNever, exitsOn("app", "unseen", 3)))

	// An agent that starts while containerd is down still learns the code.
	n.killAgent()
	n.must(n.Runtime.Stop(syscall.SIGKILL))
	n.raise("early")
	n.awaitNote("early", "app exit", 1)
	n.startAgent()
	n.outlast()
	n.must(n.StartRuntime(n.ctx))
	n.await("early", exited("app", 0))

	// With no agent until containerd is back, the code is lost. One that was published stands.
	n.killAgent()
	n.must(os.RemoveAll(filepath.Join(n.RootDir, "records")))
	n.must(n.Runtime.Stop(syscall.SIGKILL))
	n.raise("unseen")
	n.awaitNote("unseen", "app exit", 1)
	n.outlast()
	n.must(n.StartRuntime(n.ctx))
	n.startAgent()
	n.lostExit("unseen", "the runtime has lost its exit code")
	n.raise("last")
	n.await("early", phase(v1.PodSucceeded), restarted("app", 0))
}

// runcThatHoldsAStart starts the container of the pod "p", and then holds its answer until the flag "resume" is raised.
const runcThatHoldsAStart = `#!/bin/sh
for arg; do verb=$id; id=$arg; done
runc "$@" || exit
if [ "$verb" = start ] && grep 'container-name":"app"' "../$id/config.json" | grep -q 'sandbox-name":"p"'; then
	until [ -e %s/resume ]; do sleep 0.05; done
fi
`

func startNodeThatHoldsAStart(t *testing.T) *node {
	t.Helper()
	n := startNode(t, lab.NodeOptions{Runtime: lab.Containerd24, ImageDisk: "32m"})
	n.wrapRunc(fmt.Sprintf(runcThatHoldsAStart, n.journalDir()))
	return n
}

func TestStartThatIsCutOffAfterItsCommandBeganIsNoStartError(t *testing.T) {
	t.Parallel()
	n := startNodeThatHoldsAStart(t)
	n.create(n.pod("p", v1.RestartPolicyNever, polite("app")))
	n.awaitNote("p", "app start", 1)
	n.restartAgent()
	n.raise("resume")
	n.lostExit("p", "Its command may have run")
	n.journalIs("p", "app start")
}

func TestStartThatTheRuntimeForgetsIsNotRepeated(t *testing.T) {
	t.Parallel()
	n := startNodeThatHoldsAStart(t)
	n.create(n.pod("p", v1.RestartPolicyNever, exitsOn("app", "end", 3)))
	n.awaitNote("p", "app start", 1)
	n.must(n.Runtime.Stop(syscall.SIGKILL))
	n.raise("resume")
	n.raise("end")
	n.awaitNote("p", "app exit", 1)
	n.outlast()
	n.must(n.StartRuntime(n.ctx))
	n.await("p", phase(v1.PodFailed), exited("app", 3))
	n.journalIs("p", "app start", "app exit")
}

func TestStartThatTheRuntimeCannotRecordIsNotRepeated(t *testing.T) {
	t.Parallel()
	n := startNodeThatHoldsAStart(t)
	n.create(n.pod("p", v1.RestartPolicyNever, polite("app")))
	n.awaitNote("p", "app start", 1)
	ballast := filepath.Join(n.RuntimeDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 32<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	n.raise("resume")
	n.await("p", exited("app", 137))
	n.must(os.Remove(ballast))
	n.lostExit("p", "no space left on device")
	n.journalIs("p", "app start")
}
