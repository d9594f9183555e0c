package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// withSources gives a pod the volumes config and secret, each with the files key and sub/k.
func (n *node) withSources(pod *v1.Pod) *v1.Pod {
	n.t.Helper()
	n.output(n.kubectl("create", "configmap", "source", "--from-literal=key=old"))
	n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "source"}, StringData: map[string]string{"key": "old"}})
	items := []v1.KeyToPath{{Key: "key", Path: "key"}, {Key: "key", Path: "sub/k"}}
	config := configMapVolume("source")
	config.ConfigMap.Items = items
	return mount(mount(pod, "config", config), "secret", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "source", Items: items}})
}

// updateSources changes them, and waits until the pod's volumes have dropped the old files.
func (n *node) updateSources(pod *v1.Pod, value string) {
	n.t.Helper()
	n.output(n.kubectl("patch", "configmap", "source", "-p", `{"data":{"key":"`+value+`"}}`))
	n.output(n.kubectl("patch", "secret", "source", "-p", `{"stringData":{"key":"`+value+`"}}`))
	for _, volume := range []string{"kubernetes.io~configmap/config", "kubernetes.io~secret/secret"} {
		dir := filepath.Join(n.RootDir, "pods", string(pod.UID), "volumes", volume)
		n.eventually(func() error {
			text, _ := os.ReadFile(dir + "/..data/key")
			if versions, _ := filepath.Glob(dir + "/..2*"); string(text) != value || len(versions) != 1 {
				return fmt.Errorf("%s holds %q in %d versions", volume, text, len(versions))
			}
			return nil
		})
	}
}

// kubernetes#127602, kubernetes#126112
func TestAnUpdateTakesNoSubPathFromAContainerThatStartsOrRuns(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true})
	const look = `$(cat /config/key /secret/key /config-file /secret-file /config-dir/k /secret-dir/k)`
	pod := n.withSources(n.pod("p", v1.RestartPolicyNever, politely("app", "note "+look+"; await again; note "+look+"; note $(stat -f -c %T /secret-file)")))
	for _, volume := range []string{"config", "secret"} {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts,
			v1.VolumeMount{Name: volume, MountPath: "/" + volume + "-file", SubPath: "key"},
			v1.VolumeMount{Name: volume, MountPath: "/" + volume + "-dir", SubPath: "sub"})
	}
	asked, updated := make(chan struct{}, 1), make(chan struct{})
	release := lab.Intercept(n.Proxy, func(ctx context.Context, _ *cri.StartContainerRequest, forward func(context.Context) (*cri.StartContainerResponse, error)) (*cri.StartContainerResponse, error) {
		asked <- struct{}{}
		select {
		case <-updated:
		case <-ctx.Done():
		}
		return forward(ctx)
	})
	n.create(pod)
	n.eventually(func() error {
		if len(asked) == 0 {
			return fmt.Errorf("%s has not been started", pod.Name)
		}
		return nil
	})
	release()
	pod = n.get("p").Pod
	n.updateSources(pod, "new")
	close(updated)
	if started := n.await("p", not(phase(v1.PodPending))); started.Status.Phase != v1.PodRunning {
		t.Fatal(describe(started))
	}
	n.awaitNote("p", "app newnewoldoldoldold", 1)

	n.restartAgent()
	n.updateSources(pod, "last")
	n.raise("again")
	n.awaitNote("p", "app lastlastoldoldoldold", 1)
	var memory unix.Statfs_t
	n.must(unix.Statfs(filepath.Join(n.RootDir, "pods", string(pod.UID), "volumes/kubernetes.io~secret/secret"), &memory))
	n.awaitNote("p", "app "+map[bool]string{true: "ramfs", false: "tmpfs"}[memory.Type == unix.RAMFS_MAGIC], 1)
}

func TestAnUpdateTakesNoSubPathThatAKubeletMounted(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet"})
	pod := n.withSources(n.server("p", politely("app", `until [ $(cat /config/key /secret/key) = newnew ]; do sleep 0.1; done
await look; note saw $(cat /config-dir/k /secret-dir/k)`)))
	for _, volume := range []string{"config", "secret"} {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: volume, MountPath: "/" + volume + "-dir", SubPath: "sub"})
	}
	n.run(pod)
	n.swapTo(*agentFlag)
	n.output(n.kubectl("patch", "configmap", "source", "-p", `{"data":{"key":"new"}}`))
	n.output(n.kubectl("patch", "secret", "source", "-p", `{"stringData":{"key":"new"}}`))
	n.runCanary()
	n.raise("look")
	n.awaitNote("p", "app saw oldold", 1)
}

// kubernetes#57421
func TestAnUpdateTakesNoMountFromWithinAVolume(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	const look = `$(cat /config/sub/dir/mine /secret/sub/mine /config/key /config/sub/k)`
	app := politely("app", "echo -n mine >/scratch/mine; note "+look+"; await again; note "+look)
	pod := mount(n.withSources(n.server("p", app)), "scratch", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}})
	other := politely("other", `await again; note $(cat /config/key /secret/sub/k)`)
	other.VolumeMounts = pod.Spec.Containers[0].VolumeMounts
	pod.Spec.Containers = append(pod.Spec.Containers, *other.DeepCopy())
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts,
		v1.VolumeMount{Name: "scratch", MountPath: "/config/sub/dir"},
		v1.VolumeMount{Name: "scratch", MountPath: "/secret/sub"},
		v1.VolumeMount{Name: "secret", MountPath: "/config/key", SubPath: "key"})
	pod = n.run(pod).Pod
	n.awaitNote("p", "app minemineoldold", 1)
	n.updateSources(pod, "new")
	n.raise("again")
	n.awaitNote("p", "app minemineoldnew", 1)
	n.awaitNote("p", "other newnew", 1)
}

func TestAKubeletTakesBackTheVolumesThatKeeletMounted(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	local := filepath.Join(n.Dir, "local")
	n.writeFile(filepath.Join(local, "part", "precious"), "kept", 0o644)
	pod := n.withSources(n.server("p", polite("app")))
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(77))}
	mount(pod, "data", n.claim("data", v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: local}}, false))
	for volume, part := range map[string]string{"data": "part", "config": "sub", "secret": "key"} {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: volume, MountPath: "/part-of-" + volume, SubPath: part})
	}
	dir := filepath.Join(n.RootDir, "pods", string(n.run(pod).UID))
	n.contains("the claim's sub-path", n.readFile(filepath.Join(dir, "volume-subpaths", n.Name+"-data", "app", fmt.Sprint(subPathIndex(pod, "data")), "precious")), "kept")

	n.swapTo("kubelet")
	n.eventually(func() error {
		_, err := os.Stat(filepath.Join(dir, "volumes/kubernetes.io~local-volume", n.Name+"-data", "part"))
		return err
	})
	n.contains("the modes", n.output(n.kubectl("exec", "p", "--", "stat", "-L", "-c", "%n=%a", "/config/key", "/secret/key")), "/config/key=644", "/secret/key=644")
	n.delete("p", 1)
	n.await("p", gone)
	n.eventually(func() error {
		if strings.Contains(n.readFile("/proc/self/mountinfo"), dir) {
			return fmt.Errorf("something is still mounted below %s", dir)
		}
		return nil
	})
	n.contains("the volume", n.readFile(filepath.Join(local, "part", "precious")), "kept")
	n.swapTo(*agentFlag) // A kubelet needs a minute to remove the logs.
}

func subPathIndex(pod *v1.Pod, volume string) int {
	return slices.IndexFunc(pod.Spec.Containers[0].VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume && m.SubPath != "" })
}
