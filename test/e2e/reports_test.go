package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// startReportingNode runs a library node with a node's own identity. Its backend makes
// each report that report is given, as JSON.
func startReportingNode(t *testing.T, name, first string) (n *node, created *v1.Node, report func(string)) {
	t.Helper()
	n = newVirtualNode(t, name)
	file := filepath.Join(t.TempDir(), "report.json")
	report = func(text string) { n.must(os.WriteFile(file, []byte(text), 0o600)) }
	report(first)
	kubeconfig, err := cluster.KubeconfigOf("system:node:"+name, "system:nodes")
	n.must(err)
	return n, n.runProgram("reporting-node", kubeconfig, name, file), report
}

// podOnVirtualNode returns a pod for a virtual node.
func (n *node) podOnVirtualNode(name string, requests v1.ResourceList) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name}, Spec: v1.PodSpec{
		NodeName: n.Name, Containers: []v1.Container{{Name: "app", Image: "app", Resources: v1.ResourceRequirements{Requests: requests}}},
	}}
}

// awaitEventOfNode returns the Node's events, once one has the reason and the text.
func (n *node) awaitEventOfNode(reason, text string) (all string) {
	n.t.Helper()
	n.eventually(func() error {
		list, err := cluster.Client.CoreV1().Events(metav1.NamespaceDefault).List(n.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + n.Name})
		if err != nil {
			return err
		}
		found := false
		all = ""
		for _, event := range list.Items {
			found = found || event.Reason == reason && strings.Contains(event.Message, text)
			all += event.Reason + ": " + event.Message + "\n"
		}
		if !found {
			return fmt.Errorf("the Node has no %s event with %q among:\n%s", reason, text, all)
		}
		return nil
	})
	return all
}

func TestBackendReportsItsNode(t *testing.T) {
	t.Parallel()
	n, created, report := startReportingNode(t, "reporting", `{
		"Labels": {"rack": "a", "old": "yes"}, "Annotations": {"note": "hello"}, "Capacity": {"cpu": "1", "example.com/gpu": "2"},
		"Addresses": [{"type": "InternalIP", "address": "192.0.2.7"}], "Conditions": [{"type": "Quota", "status": "True"}]}`)
	summary := func(node *v1.Node) string {
		gpus := node.Status.Allocatable["example.com/gpu"]
		return fmt.Sprintf("rack=%s old=%s note=%s cpu=%v gpu=%v %s Quota=%s id=%s", node.Labels["rack"], node.Labels["old"], node.Annotations["note"],
			node.Status.Allocatable.Cpu(), &gpus, node.Status.Addresses[0].Address, nodeCondition(node, "Quota").Status, node.Spec.ProviderID)
	}
	await := func(want string) *v1.Node {
		t.Helper()
		return n.awaitNode(want, func(node *v1.Node) bool { return summary(node) == want })
	}
	n.contains("the new Node", summary(created), "rack=a old=yes note=hello cpu=1 gpu=2 192.0.2.7 Quota=True id=")
	n.patchNode(`{"metadata": {"labels": {"admin": "yes"}, "annotations": {"theirs": "yes"}}}`)
	n.patchNode(`{"status": {"conditions": [{"type": "Theirs", "status": "True"}]}}`, "status")

	twoCPUs := v1.ResourceList{v1.ResourceCPU: resource.MustParse("2")}
	n.create(n.podOnVirtualNode("early", twoCPUs))
	n.contains("a pod that does not fit", n.await("early", phase(v1.PodFailed)).Status.Reason, "OutOfcpu")

	changed := time.Now()
	report(`{"ProviderID": "lab://one", "Labels": {"rack": "b", "old": "yes"}, "Capacity": {"cpu": "4", "example.com/gpu": "2"}, "Allocatable": {"cpu": "3"},
		"Addresses": [{"type": "InternalIP", "address": "192.0.2.8"}], "Conditions": [{"type": "Quota", "status": "False"}]}`)
	await("rack=b old=yes note= cpu=3 gpu=2 192.0.2.8 Quota=False id=lab://one")
	n.within(time.Second, "report to Node", changed, time.Now())
	n.create(n.podOnVirtualNode("late", twoCPUs))
	n.contains("the host IP", n.await("late", ready).Status.HostIP, "192.0.2.8")

	// The next run has no state but the Node.
	n.must(n.Agent.Stop(syscall.SIGKILL))
	report(`{"Labels": {"rack": "c"}}`)
	n.must(n.Agent.Start())
	node := await("rack=c old= note= cpu=32 gpu=0 reporting Quota= id=lab://one")
	n.contains("what others wrote", fmt.Sprint(node.Labels["admin"], node.Annotations["theirs"], nodeCondition(node, "Theirs").Status), "yesyesTrue")
	n.delete("late", 0)
	n.delete("early", 0)
}

func TestBackendReportThatIsPartlyRefused(t *testing.T) {
	t.Parallel()
	const role = "node-role.kubernetes.io/edge"
	n, created, report := startReportingNode(t, "refused", `{"ProviderID": "lab://one", "Labels": {"rack": "a", "`+role+`": ""}, "Capacity": {"cpu": "4"}}`)
	n.contains("the new Node", fmt.Sprint(created.Status.Capacity.Cpu(), " ", created.Spec.ProviderID), "4 lab://one")
	n.awaitNode("the label that is allowed", func(node *v1.Node) bool { return node.Labels["rack"] == "a" })
	n.awaitEventOfNode("NodeReportRefused", "label "+role+` is refused: nodes "refused" is forbidden`)

	// No Node can have half a GPU.
	report(`{"ProviderID": "lab://two", "Labels": {"rack": "b", "` + role + `": ""}, "Capacity": {"cpu": "5", "example.com/gpu": "500m"},
		"Conditions": [{"type": "Ready", "status": "False", "reason": "OverBudget"}]}`)
	node := n.awaitNode("the changes that are allowed", func(node *v1.Node) bool {
		return node.Labels["rack"] == "b" && node.Status.Capacity.Cpu().Value() == 5 && nodeCondition(node, v1.NodeReady).Reason == "OverBudget"
	})
	n.contains("the provider ID", node.Spec.ProviderID, "lab://one")
	n.awaitEventOfNode("NodeReportRefused", `providerID "lab://two" is refused: the Node has "lab://one"`)
	events := n.awaitEventOfNode("NodeReportRefused", "capacity example.com/gpu is refused")
	if refusals := strings.Count(events, "NodeReportRefused"); refusals != 3 {
		t.Errorf("%d parts are called refused, want 3:\n%s", refusals, events)
	}
	n.contains("the log", n.Agent.Tail(100), "is refused, and left out", role)

	refused := time.Now()
	n.must(n.Agent.Await(n.ctx, func(ctx context.Context) error {
		lease, err := cluster.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, n.Name, metav1.GetOptions{})
		if err == nil && lease.Spec.RenewTime.Time.Before(refused) {
			err = fmt.Errorf("the last heartbeat was at %v", lease.Spec.RenewTime)
		}
		return err
	}))
}

func TestBackendRaisesEvents(t *testing.T) {
	t.Parallel()
	n, _, _ := startReportingNode(t, "raising", "{}")
	secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"PASSWORD": "hunter2"}}
	_, err := cluster.Client.CoreV1().Secrets(n.Name).Create(n.ctx, secret, metav1.CreateOptions{})
	n.must(err)
	pod := n.podOnVirtualNode("p", nil)
	app := &pod.Spec.Containers[0]
	app.Args, app.EnvFrom = []string{"$(PASSWORD)"}, []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "login"}}}}
	n.create(pod)
	n.awaitEvent("p", "OfContainer", "spec.containers{app} with [secret]")
	n.awaitEvent("p", "OfPod", "with [secret]")
	n.awaitEventOfNode("OfNode", "with [secret]")
	n.contains("kubectl describe pod", strings.Join(strings.Fields(n.output(n.kubectl("describe", "pod", "p"))), " "), "Normal OfContainer", "Warning OfPod")
	n.contains("kubectl describe node", n.output(n.kubectl("describe", "node", n.Name)), "OfNode")
	n.delete("p", 0)
}
