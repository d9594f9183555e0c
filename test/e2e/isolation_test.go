package e2e

// Tests of what a pod shares with its host, and what it does not.

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestHostPortCarriesTraffic(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	// The second pod gets the traffic only if the first one's rule has gone.
	for _, name := range []string{"first", "second"} {
		app := httpd("app", "80", name)
		app.Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: int32(n.hostPort())}}
		n.run(n.server(name, app))
		n.awaitHTTP(lab.HostIP, n.hostPort(), name)
		n.delete(name, 30)
		n.await(name, gone)
	}
}

func TestLaterMountsPropagateOnlyAsAsked(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	shared := filepath.Join(n.Dir, "shared")
	for _, maker := range []string{"host", "both", "in"} {
		n.must(os.MkdirAll(filepath.Join(shared, maker), 0o755))
		defer func() { _ = unix.Unmount(filepath.Join(shared, maker), unix.MNT_DETACH) }() // Not all arrive.
	}
	pod := n.server("p")
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: "shared", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: shared}}})
	modes := map[string]v1.MountPropagationMode{"none": v1.MountPropagationNone, "in": v1.MountPropagationHostToContainer, "both": v1.MountPropagationBidirectional}
	for name, mode := range modes {
		c := politely(name, `await mount; mount -t tmpfs tmpfs /shared/$CONTAINER && touch /shared/$CONTAINER/mark; note mounted
await look; note $(cd /shared; echo */mark)`)
		c.SecurityContext = &v1.SecurityContext{Privileged: new(true)}
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "shared", MountPath: "/shared", MountPropagation: &mode})
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	n.run(pod)
	n.must(unix.Mount("tmpfs", filepath.Join(shared, "host"), "tmpfs", 0, ""))
	n.must(os.WriteFile(filepath.Join(shared, "host", "mark"), nil, 0o644))
	n.raise("mount")
	for name := range modes {
		n.awaitNote("p", name+" mounted", 1)
	}
	n.raise("look")
	for _, seen := range []string{"none */mark", "in both/mark host/mark in/mark", "both both/mark host/mark"} {
		n.awaitNote("p", seen, 1)
	}
}

func TestPodsWithTheirOwnUsersShareNoID(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runc: lab.Runc15().Name, Runtime: runtimes()[0]})
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"key": "read"}})
	ranges := map[string]bool{"0": true}
	for _, name := range []string{"a", "b"} {
		pod := n.server(name, politely("app", `note $(id -u) $(cat /secret/key)`))
		pod.Spec.HostUsers = new(false)
		mount(pod, "secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "s", DefaultMode: new(int32(0o400))}})
		n.run(pod)
		n.awaitNote(name, "app 0 read", 1)
		mapping := strings.Fields(n.output(n.kubectl("exec", name, "--", "cat", "/proc/self/uid_map")))
		if len(mapping) != 3 || mapping[2] != "65536" || ranges[mapping[1]] {
			t.Fatalf("%s maps its users as %v, and %v are taken", name, mapping, ranges)
		}
		ranges[mapping[1]] = true
		n.restartAgent()
	}
}

func TestPodDoesNotRunWithoutTheUserNamespaceThatItAsksFor(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: lab.Containerd16})
	pod := n.server("p", polite("app"))
	pod.Spec.HostUsers = new(false)
	n.create(pod)
	n.awaitEvent("p", "FailedCreatePodSandBox", "spec.hostUsers")
	n.runCanary()
	n.journalIs("p")
}
