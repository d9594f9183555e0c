package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

// isReady returns a check of the node's Ready condition, for eventually.
func (n *node) isReady(want v1.ConditionStatus) func() error {
	return func() error {
		if got, err := n.Ready(n.ctx); got != want {
			return errors.Join(fmt.Errorf("the node's Ready condition is %q, want %s", got, want), err)
		}
		return nil
	}
}

func (n *node) readFile(path string) string {
	n.t.Helper()
	text, err := os.ReadFile(path)
	n.must(err)
	return string(text)
}

// The node has the kubelet's default paths, and none but the usual flags.
func TestDefaultPodOnAStandardNode(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Standard: true})
	registered, err := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{})
	n.must(err)
	if s := registered.Status; s.Allocatable.Pods().Value() != 500 || s.Capacity.Memory().IsZero() ||
		!slices.Contains(s.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: lab.HostIP}) ||
		!strings.HasPrefix(s.NodeInfo.ContainerRuntimeVersion, n.scheme()) {
		t.Errorf("the node's status is %v", &s)
	}
	n.eventually(func() error {
		_, err := cluster.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(n.ctx, n.Name, metav1.GetOptions{})
		return err
	})

	app := politely("app", `cd /var/run/secrets/kubernetes.io/serviceaccount
echo "namespace=$(cat namespace) token=$(cut -c1-2 token) $(head -1 ca.crt)"
echo "args=$0 env=$GREETING api=$KUBERNETES_SERVICE_HOST host=$(hostname)"
cat /etc/resolv.conf /etc/hosts; echo kept >/scratch/file; echo oops >&2; note done`)
	app.Args = []string{"$(GREETING)!"}
	app.Env = append(app.Env, v1.EnvVar{Name: "GREETING", Value: "hello $(CONTAINER)"})
	app.Resources.Limits = v1.ResourceList{v1.ResourceCPU: resource.MustParse("500m"), v1.ResourceMemory: resource.MustParse("64Mi")}
	pod := n.run(mount(n.server("p", app), "scratch", v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}))
	n.awaitNote("p", "app done", 1)

	log := fmt.Sprintf("/var/log/pods/%s_p_%s/app/0.log", n.Name, pod.UID)
	n.eventually(func() error {
		if text := n.readFile(log); !strings.Contains(text, "stderr F oops") || !strings.Contains(text, pod.Status.PodIP+"\tp\n") {
			return fmt.Errorf("the log lacks stderr, or the pod's line of /etc/hosts:\n%s", text)
		}
		return nil
	})
	n.contains("the log", n.readFile(log),
		"namespace="+n.Name+" token=ey -----BEGIN CERTIFICATE-----",
		"args=hello app! env=hello app api=10.96.0.1 host=p",
		"search "+n.Name+".svc.cluster.local svc.cluster.local cluster.local", "nameserver 10.96.0.10", "options ndots:5")
	n.contains("the emptyDir", n.readFile(fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~empty-dir/scratch/file", pod.UID)), "kept")

	c := n.containers("p", cri.ContainerState_CONTAINER_RUNNING)[0]
	if c.Labels["io.kubernetes.pod.uid"] != string(pod.UID) || c.Annotations["io.kubernetes.container.restartCount"] != "0" ||
		statusOf(pod, "app").ContainerID != n.scheme()+c.Id {
		t.Errorf("the container is %v", c)
	}
	for _, cgroup := range []string{"kubepods/pod" + string(pod.UID), "kubepods/pod" + string(pod.UID) + "/" + c.Id} {
		var limits []string
		for _, dir := range lab.CgroupDirs(cgroup) {
			for _, file := range []string{"cpu.cfs_quota_us", "cpu.max", "memory.limit_in_bytes", "memory.max"} {
				if text, err := os.ReadFile(filepath.Join(dir, file)); err == nil {
					limits = append(limits, strings.Fields(string(text))[0])
				}
			}
		}
		if want := []string{"50000", "67108864"}; !slices.Equal(limits, want) {
			t.Errorf("%s has the limits %v, want %v", cgroup, limits, want)
		}
	}
	for _, reason := range []string{"Pulled", "Created", "Started"} {
		n.awaitEvent("p", reason, "app")
	}
	n.delete("p", 30)
	n.awaitEvent("p", "Killing", "app")
}

func TestBadConfigurationStopsStartUp(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	good, argv := n.readFile(n.ConfigFile), n.Agent.Argv
	for _, c := range []struct {
		config string
		flags  []string
		want   []string
	}{
		{config: strings.Replace(good, "maxPods: 500", "maxPods: many", 1), want: []string{n.ConfigFile, "maxPods"}},
		{config: strings.Replace(good, "cgroupfs", "upstart", 1), want: []string{n.ConfigFile, "cgroupDriver", "upstart"}},
		{config: good + "tlsCipherSuites: [\n", want: []string{n.ConfigFile, "line"}},
		{config: good, flags: []string{"--no-such-flag"}, want: []string{"--no-such-flag"}},
		{config: good, flags: []string{"--config=/no/such/file"}, want: []string{"/no/such/file"}},
	} {
		n.writeFile(n.ConfigFile, c.config, 0o644)
		n.Agent.Argv = slices.Concat(argv, c.flags)
		before := n.Agent.Output()
		n.startAgent()
		code, err := n.Agent.Wait(patience)
		n.must(err)
		if code <= 0 {
			t.Errorf("a bad %s gave exit code %d", c.want, code)
		}
		n.contains("the error", strings.TrimPrefix(n.Agent.Output(), before), c.want...)
	}
	if _, err := n.Ready(n.ctx); err == nil {
		t.Error("the node was registered")
	}
}

func TestUnimplementedFieldGetsOneWarning(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"hairpinMode": "none"}})
	n.runCanary()
	if got := strings.Count(n.Agent.Output(), "hairpinMode"); got != 1 {
		t.Errorf("the field is named %d times, want once", got)
	}
}
