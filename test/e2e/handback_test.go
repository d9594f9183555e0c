package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestStaticPodsSurviveASwapBack(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	plain := n.static("plain", webServer())
	plain.Spec.InitContainers = []v1.Container{sidecar(polite("side"))}
	mount(plain, "scratch", v1.VolumeSource{})
	database, named := n.static("database", lingering("app", 3)), n.static("named", polite("app"))
	database.Spec.Containers[0].Lifecycle = &v1.Lifecycle{PreStop: execHook("note hook")}
	named.UID = "chosen-by-the-manifest"
	n.create(n.server("api", polite("app")))
	plainName, moved, namedName := n.writeStatic(plain), n.writeStatic(database), n.writeStatic(named)
	mirror := n.await(plainName, ready)
	for _, pod := range []string{"api", moved, namedName} {
		n.await(pod, ready)
	}
	// The pod keeps its UID, and the kubelet derives another from the new path.
	n.must(os.Rename(filepath.Join(n.Manifests, "database.yaml"), filepath.Join(n.Manifests, "moved.yaml")))

	handBack := func(flags ...string) (string, error) {
		args := slices.Concat([]string{"hand-back"}, flags, n.Agent.Argv[1:])
		out, err := exec.CommandContext(n.ctx, lab.Agent(*agentFlag).Name, args...).CombinedOutput()
		return string(out), err
	}
	if out, err := handBack(); err == nil || !strings.Contains(out, "another keelet") {
		t.Errorf("beside a running agent: %v: %s", err, out)
	}
	n.must(n.Agent.Stop(syscall.SIGTERM))
	n.contains("keelet's last words", n.Agent.Tail(3), "keelet hand-back")
	if out, err := handBack("--dry-run", "--other-release"); err != nil || strings.Count(out, "would stop") != 2 {
		t.Errorf("a dry run for another release: %v: %s", err, out)
	}
	if out, err := handBack(); err != nil || strings.Count(out, "stopping") != 1 {
		t.Fatalf("%v: %s", err, out)
	}
	n.journalIs(moved, "app start", "app hook", "app TERM", "app exit")

	n.Agent.Argv[0] = "kubelet"
	n.startAgent()
	n.awaitNote(moved, "app start", 2)
	n.runCanary()
	n.swapTo(*agentFlag)
	n.journalIs(moved, "app start", "app hook", "app TERM", "app exit", "app start")
	if notes := n.notes(plainName); len(notes) != 2 {
		t.Errorf("%s noted %v, want only the start of each container", plainName, notes)
	}
	n.journalIs(namedName, "app start")
	n.journalIs("api", "app start")
	n.never(plainName, newerThan(mirror.Pod), not(hasUID(mirror.UID)))
}
