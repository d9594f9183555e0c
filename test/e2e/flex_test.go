package e2e

// Tests of Flex volumes.

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// flexMounter mounts the directory $DATA, and notes the options of each mount there. While it is broken, it fails half way.
// Once after it is made fatal, it kills the agent there.
const flexMounter = `case $1 in
init) echo '{"status":"Success","capabilities":{"attach":false}}' ;;
mount)
	[ -e $DATA/broken ] && mount -t tmpfs half "$2" && echo "{\"status\":\"Failure\",\"message\":\"got $(echo "$3" | tr -d '"')\"}" && exit 1
	rm $DATA/fatal 2>/dev/null && mount -t tmpfs half "$2" && kill -9 $PPID && exit 1
	echo "$3" >>$DATA/options; mount --bind $DATA "$2" && echo '{"status":"Success"}' ;;
unmount) umount "$2" && echo '{"status":"Success"}' ;;
*) echo '{"status":"Not supported"}'; exit 1 ;;
esac`

// flexAttacher takes $DATA for a device, and leaves the pods' mounts to the agent.
const flexAttacher = `case $1 in
init|detach) echo '{"status":"Success"}' ;;
attach) echo "{\"status\":\"Success\",\"device\":\"$DATA\"}" ;;
mountdevice) mount --bind "$3" "$2" && echo '{"status":"Success"}' ;;
*) echo '{"status":"Not supported"}'; exit 1 ;;
esac`

// installFlex gives a driver to the agent and the controller manager, and returns the directory that it mounts.
func (n *node) installFlex(driver, script string) (data string) {
	n.t.Helper()
	data = filepath.Join(n.Dir, "data-"+filepath.Base(driver))
	n.writeFile(filepath.Join(data, "precious"), "kept", 0o644)
	for _, dir := range []string{n.Dir, cluster.Dir} {
		n.writeFile(filepath.Join(dir, "flex", strings.ReplaceAll(driver, "/", "~"), filepath.Base(driver)), "#!/bin/sh\nDATA="+data+"\n"+script, 0o755)
	}
	return data
}

func newFlexNode(t *testing.T, opts lab.NodeOptions) *node {
	t.Helper()
	n := newNode(t, opts)
	n.Agent.Argv = append(n.Agent.Argv, "--volume-plugin-dir="+filepath.Join(n.Dir, "flex"))
	return n
}

func TestFlexVolumesPassBetweenTheAgents(t *testing.T) {
	t.Parallel()
	n := newFlexNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	mounter, attacher := n.Name+"/mounter", n.Name+"/attacher"
	mounted, attached := n.installFlex(mounter, flexMounter), n.installFlex(attacher, flexAttacher)
	n.must(n.StartAgent(n.ctx))
	start := func(name string) lab.Version {
		pod := mount(n.server(name, polite("app")), "inline", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{
			Driver: mounter, Options: map[string]string{"tier": "é 1"}, SecretRef: &v1.LocalObjectReference{Name: "login"},
		}})
		pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
		return n.run(mount(pod, "disk", n.claim(name, v1.PersistentVolumeSource{FlexVolume: &v1.FlexPersistentVolumeSource{Driver: attacher}}, false)))
	}
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, Type: v1.SecretType(mounter), StringData: map[string]string{"password": "hunter2"}})
	first := start("a")
	n.swapTo(*agentFlag)
	second := start("b")
	n.expectIn("b", "cat /inline/precious /disk/precious; stat -c ' %g' /disk/precious", "keptkept 2000")
	text, err := os.ReadFile(filepath.Join(mounted, "options"))
	n.must(err)
	options := strings.Split(strings.NewReplacer(string(first.UID), "", string(second.UID), "", `:"a"`, `:""`, `:"b"`, `:""`).Replace(string(text)), "\n")
	if len(options) != 3 || options[0] != options[1] {
		t.Errorf("want one mount by each agent, with the same options:\n%s", text)
	}
	n.untouched(first)
	n.remove("a")
	third := start("c")

	n.swapTo("kubelet")
	n.remove("b")
	n.swapTo(*agentFlag)
	n.never("c", newerThan(third.Pod), not(restarted("app", 0)))
	n.drain()
	n.awaitNode("no volume in use", func(node *v1.Node) bool { return len(node.Status.VolumesInUse) == 0 })
	for _, dir := range []string{mounted, attached} {
		_, err := os.Stat(filepath.Join(dir, "precious"))
		n.must(err)
	}
}

func TestFlexVolumeWaitsForItsDriverAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	n := newFlexNode(t, lab.NodeOptions{})
	n.must(n.StartAgent(n.ctx))
	driver := n.Name + "/mounter"
	for name, kind := range map[string]string{"login": driver, "other": string(v1.SecretTypeOpaque)} {
		n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: v1.SecretType(kind), StringData: map[string]string{"password": "hunter2"}})
		n.create(mount(n.server(name, polite("app")), "data", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: driver, SecretRef: &v1.LocalObjectReference{Name: name}}}))
	}
	n.awaitEvent("login", "FailedMount", "no such file")
	broken := filepath.Join(n.Dir, "data-mounter", "broken")
	n.writeFile(broken, "", 0o644)
	n.installFlex(driver, flexMounter)
	n.awaitEvent("login", "FailedMount", "kubernetes.io/secret/password:[secret]")
	n.awaitEvent("other", "FailedMount", "is not of the type "+driver)
	told := n.output(n.kubectl("get", "events,pods", "-o", "json")) + n.Agent.Output()
	if strings.Contains(told, "hunter2") || strings.Contains(told, "aHVudGVyMg") {
		t.Errorf("a secret shows in:\n%s", told)
	}
	n.never("login", running("app"))
	n.must(os.Remove(broken))
	n.await("login", ready)
	n.expectIn("login", "cat /data/precious", "kept")
	n.drain()
}

func TestFlexMountThatTheAgentsDeathCutsOffIsMadeAgain(t *testing.T) {
	t.Parallel()
	n := newFlexNode(t, lab.NodeOptions{})
	driver := n.Name + "/mounter"
	n.writeFile(filepath.Join(n.installFlex(driver, flexMounter), "fatal"), "", 0o644)
	n.must(n.StartAgent(n.ctx))
	n.create(mount(n.server("p", polite("app")), "data", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: driver}}))
	_, err := n.Agent.Wait(time.Minute)
	n.must(err)
	n.startAgent()
	n.await("p", ready)
	n.expectIn("p", "cat /data/precious", "kept")
	n.drain()
}
