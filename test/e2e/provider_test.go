package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

// providerGrace is long enough to tell waiting it out from not doing so.
const providerGrace = 15

// observed is what one library made of the same provider and the same pod.
type observed struct {
	node         string
	calls        []string
	deleteToGone time.Duration
	repaired     bool
	keptForeign  bool
}

func TestProviderUnderBothLibraries(t *testing.T) {
	t.Parallel()
	for i, kind := range []string{"notifier", "polled"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var ours, theirs observed
			var runs sync.WaitGroup
			for library, into := range map[string]*observed{"keelet": &ours, "virtual-kubelet": &theirs} {
				runs.Go(func() {
					t.Run(library, func(t *testing.T) { *into = observeProvider(t, library, kind, 19001+2*i) })
				})
			}
			runs.Wait()
			t.Logf("keelet: %+v", ours)
			t.Logf("virtual-kubelet: %+v", theirs)
			if len(ours.calls) != 3 || !slices.Equal(ours.calls, slices.Compact(theirs.calls)) {
				t.Error("want one create, update and delete, as under virtual-kubelet")
			}
			if ours.node != theirs.node {
				t.Error("want the Node that virtual-kubelet registers")
			}
			if ours.deleteToGone > 3*time.Second+*slack || !ours.repaired || !ours.keptForeign {
				t.Error("want the pod gone soon after its second of stopping, its status repaired, and the other writer's condition kept")
			}
		})
	}
}

func observeProvider(t *testing.T, library, kind string, port int) (seen observed) {
	n := newVirtualNode(t, library+"-"+kind)
	n.addConfigMap("settings", map[string]string{"colour": "blue"})
	host := n.runProgram("compare", "-library", library, "-name", n.Name, "-kubeconfig", cluster.Kubeconfig,
		fmt.Sprint("-polled=", kind == "polled"), fmt.Sprint("-address=", lab.HostIP, ":", port), "-client-ca", cluster.CAFile())
	n.contains("the Node", fmt.Sprint(host.Labels["type"], host.Status.Capacity.Pods(), host.Spec.Taints), "virtual-kubelet77", "virtual-kubelet.io/provider cloud")
	host = n.awaitNode("readiness", func(host *v1.Node) bool { return nodeCondition(host, v1.NodeReady).Status == v1.ConditionTrue })
	s := host.Status
	seen.node = fmt.Sprint(slices.Sorted(maps.Keys(host.Labels)), s.Capacity, s.Allocatable, s.Addresses, s.NodeInfo, s.Phase)
	for _, c := range s.Conditions {
		seen.node += fmt.Sprint(" ", c.Type, "=", c.Status)
	}

	n.create(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1.PodSpec{
		NodeSelector: map[string]string{v1.LabelHostname: n.Name}, Tolerations: []v1.Toleration{{Key: "virtual-kubelet.io/provider", Operator: v1.TolerationOpExists}},
		Containers: []v1.Container{{
			Name: "app", Image: "app",
			EnvFrom: []v1.EnvFromSource{{Prefix: "MY_", ConfigMapRef: &v1.ConfigMapEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "settings"}}}},
			Env: []v1.EnvVar{
				{Name: "POD", ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
				{Name: "BOTH", Value: "$(POD)-$(MY_colour)"},
			},
		}},
	}})
	n.await("p", ready)
	if library == "keelet" {
		n.checkProviderRoutes(port + 1)
	}

	const foreign = "example.com/foreign"
	damaged := n.forge("p", `{"conditions":[{"type":"Ready","status":"False"},{"type":"`+foreign+`","status":"True"}]}`)
	if library == "keelet" {
		n.await("p", newerThan(damaged), ready)
	} else {
		// That is a whole period of its polling.
		time.Sleep(6 * time.Second)
	}
	seen.repaired = n.get("p").Ready()
	n.patch("p", `{"metadata":{"labels":{"edit":"one"}}}`)
	n.eventually(func() error {
		if !strings.Contains(n.Agent.Output(), "call: update p one") {
			return fmt.Errorf("%s has had no update", n.Name)
		}
		return nil
	})

	deleted := n.delete("p", providerGrace)
	last := n.await("p", gone)
	seen.deleteToGone, seen.keptForeign = last.At.Sub(deleted).Round(10*time.Millisecond), last.Condition(foreign).Status == v1.ConditionTrue
	for line := range strings.Lines(n.Agent.Output()) {
		if call, ok := strings.CutPrefix(line, "call: "); ok {
			// virtual-kubelet gives variables in any order.
			words := strings.Fields(call)
			slices.Sort(words[2:])
			seen.calls = append(seen.calls, strings.Join(words, " "))
		}
	}
	return seen
}

func (n *node) checkProviderRoutes(localPort int) {
	n.t.Helper()
	n.contains("logs", n.output(n.kubectl("logs", "p", "--tail=7")), "the last 7 lines of p/app")
	n.contains("exec", n.output(n.kubectl("exec", "p", "--", "echo", "a")), "ran [echo a]")
	n.contains("attach", n.output(n.kubectl("attach", "p")), "attached to p")
	n.contains("stats", n.output(n.kubectl("get", "--raw=/api/v1/nodes/"+n.Name+"/proxy/stats/summary")), "the cloud")

	forward := cluster.Process(n.Name+"-forward", "kubectl", "--kubeconfig="+cluster.Kubeconfig, "--namespace="+n.Name, "port-forward", "p", fmt.Sprint(localPort, ":80"))
	n.must(forward.Start())
	defer func() { n.must(forward.Stop(syscall.SIGKILL)) }()
	n.contains("port-forward", n.fetch(fmt.Sprint("127.0.0.1:", localPort)), "port 80")
}
