package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// kubernetes#53616
func TestPodRunsWithAResourceThatOnlyASchedulerCounts(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	pod := n.server("p", polite("app"))
	pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{"example.com/licence": resource.MustParse("1")}
	n.run(pod)
}

// kubernetes#29119
func TestPodJoinsTheGroupOfItsPersistentVolume(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	local := filepath.Join(n.Dir, "local")
	n.writeFile(filepath.Join(local, "file"), "read", 0o640)
	n.must(os.Chown(filepath.Join(local, "file"), 0, 777))
	claim := n.claim("data", v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: local}}, false)
	n.output(n.kubectl("annotate", "persistentvolume", n.Name+"-data", "pv.beta.kubernetes.io/gid=777"))
	pod := mount(n.pod("p", v1.RestartPolicyNever, script("app", `[ "$(cat /data/file)" = read ]`)), "data", claim)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000))}
	n.create(pod)
	if ended := n.await("p", not(phase(v1.PodPending)), not(phase(v1.PodRunning))); ended.Status.Phase != v1.PodSucceeded {
		t.Error(describe(ended))
	}
}

// pauseStatus returns what the kernel says of the process of a pod's sandbox.
func (n *node) pauseStatus(pod string) string {
	n.t.Helper()
	reply, err := n.CRI.PodSandboxStatus(n.ctx, &cri.PodSandboxStatusRequest{PodSandboxId: n.sandbox(pod).Id, Verbose: true})
	n.must(err)
	var info struct{ Pid int }
	n.must(json.Unmarshal([]byte(reply.Info["info"]), &info))
	return n.readFile(fmt.Sprintf("/proc/%d/status", info.Pid))
}

func TestPauseProcessHasASeccompFilter(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd()})
	n.run(n.server("p", polite("app")))
	n.contains("the pause process", n.pauseStatus("p"), "Name:\t", "Seccomp:\t2")
}

func TestNodeSettingsShapeASandbox(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runc: lab.Runc15().Name, Runtime: lab.Containerd24, Config: map[string]any{
		"sandboxSeccomp":    false,
		"featureGates":      map[string]bool{"DefaultPodSysctls": true},
		"defaultPodSysctls": map[string]string{"net.ipv4.tcp_fin_timeout": "41", "net.ipv4.tcp_keepalive_time": "42"},
		"userNamespaces":    map[string]int{"idsPerPod": 1 << 17},
	}})
	pod := n.server("p", politely("app", `cd /proc/sys/net/ipv4; note $(cat tcp_fin_timeout tcp_keepalive_time /proc/self/uid_map)`))
	pod.Spec.HostUsers = new(false)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "net.ipv4.tcp_keepalive_time", Value: "43"}}}
	// A snapshot must be mapped to the pod's users as its volume is.
	n.withSources(pod).Spec.Containers[0].VolumeMounts[2].SubPath = "key"
	n.run(pod)
	n.awaitNote("p", "app 41 43 0 131072 131072", 1)
	n.contains("the sub-path", n.output(n.kubectl("exec", "p", "--", "stat", "-c", "owner %u", "/secret")), "owner 0")
	n.contains("the pause process", n.pauseStatus("p"), "Seccomp:\t0")
}

func TestNoEventOrStatusShowsASecret(t *testing.T) {
	t.Parallel()
	for _, runtime := range runtimes() {
		t.Run(string(runtime), func(t *testing.T) {
			t.Parallel()
			n := startNode(t, lab.NodeOptions{Runtime: runtime})
			app := polite("app")
			// It fails only once the agent has been replaced, and its Secrets have changed.
			app.ReadinessProbe = execProbe(`test -e /journal/fail || exit 0; echo said $WORD $(cat /part) $CONTAINER-is-public; exit 1`)
			app.EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "s"}}}}
			n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"WORD": "hunter2"}})
			n.createSecret(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "file"}, StringData: map[string]string{"key": "hunter3"}})
			pod := mount(n.server("p", app), "part", v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "file"}})
			pod.Spec.Containers[0].VolumeMounts[1].SubPath = "key"
			n.run(pod)

			app.Command, app.ReadinessProbe = []string{"/$(WORD)"}, nil
			n.create(n.pod("absent", v1.RestartPolicyNever, app))
			n.contains("the status", statusOf(n.await("absent", phase(v1.PodFailed)), "app").State.Terminated.Message, "/[secret]")

			n.killAgent()
			n.output(n.kubectl("delete", "secret", "s"))
			n.output(n.kubectl("patch", "secret", "file", "-p", `{"stringData":{"key":"rotated"}}`))
			n.startAgent()
			n.raise("fail")
			n.awaitEvent("p", "Unhealthy", "said [secret] [secret] app-is-public")
			if all := n.output(n.kubectl("get", "events,pods", "-o", "json")); strings.Contains(all, "hunter") {
				t.Errorf("a Secret shows in:\n%s", all)
			}
		})
	}
}

func TestVariablesThatDoubleFailOnlyTheirPod(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	app := polite("app")
	app.Env = append(app.Env, v1.EnvVar{Name: "V0", Value: "0123456789"})
	for i := range 22 {
		app.Env = append(app.Env, v1.EnvVar{Name: fmt.Sprint("V", i+1), Value: fmt.Sprintf("$(V%d)$(V%[1]d)", i)})
	}
	n.create(n.server("p", app))
	n.contains("the status", statusOf(n.await("p", waiting("app", "CreateContainerConfigError")), "app").State.Waiting.Message, "limit of 8 MiB")
	n.runCanary()
}
