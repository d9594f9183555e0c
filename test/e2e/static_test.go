package e2e

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#137309
func TestDeletedMirrorReturnsWithTheTrueStatus(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	finished := n.static("finished", exits("app", 3))
	finished.Spec.RestartPolicy = v1.RestartPolicyNever
	for name, truth := range map[string]state{
		n.writeStatic(n.static("running", polite("app"))): ready,
		n.writeStatic(finished):                           phase(v1.PodFailed),
	} {
		mirror := n.await(name, truth)
		id := statusOf(mirror, "app").ContainerID
		same := container("app", "in its first container", func(s v1.ContainerStatus) bool { return s.ContainerID == id })
		for round := range 10 {
			restart := round%4 == 3
			if restart {
				n.killAgent()
			}
			deleted := n.delete(name, int64(round%2*30))
			if restart {
				n.startAgent()
			}
			mirror = n.await(name, newerThan(mirror.Pod), not(hasUID(mirror.UID)), truth, same)
			n.within(2*time.Second, fmt.Sprintf("return %d of %s", round+1, name), deleted, mirror.At)
		}
		n.journalIs(name, "app start")
	}
}

// kubernetes#112814
func TestStaticPodsNeedNoAPIServer(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Relay: true})
	version := func(text string) string {
		pod := n.static("web", script(text, fmt.Sprintf(
			"trap 'note TERM; sleep 2; note exit; exit 0' TERM; note start; echo -n %s >/tmp/index.html; httpd -p 127.0.0.1:%d -h /tmp || exit 1; idle",
			text, n.hostPort())))
		pod.Spec.HostNetwork = true
		return n.writeStatic(pod)
	}
	n.Relay.Cut()
	name := version("one")
	n.startAgent()
	n.awaitHTTP("127.0.0.1", n.hostPort(), "one")
	version("two")
	n.awaitHTTP("127.0.0.1", n.hostPort(), "two")
	n.killAgent()
	version("three")
	n.startAgent()
	n.awaitHTTP("127.0.0.1", n.hostPort(), "three")
	n.journalIs(name, "one start", "one TERM", "one exit", "two start", "two TERM", "two exit", "three start")

	n.must(n.Relay.Restore())
	n.await(name, ready, restarted("three", 0))
	n.drain()
}

// kubernetes#136962
func TestBackupBesideAManifestIsIgnored(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"fileCheckFrequency": "1s"}})
	name := n.writeStatic(n.static("p", polite("one")))
	n.awaitNote(name, "one start", 1)
	manifest := filepath.Join(n.Manifests, "p.yaml")
	n.writeFile(manifest+".backup", n.readFile(manifest), 0o644)
	n.writeStatic(n.static("p", polite("two")))
	second := n.await(name, ready, running("two"))
	time.Sleep(2 * time.Second)
	n.restartAgent()
	time.Sleep(2 * time.Second)
	n.untouched(second)
	n.journalIs(name, "one start", "one TERM", "two start")
	n.contains("the agent's log", n.Agent.Output(), "p.yaml.backup")
}
