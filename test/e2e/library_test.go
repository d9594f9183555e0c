package e2e

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelet/keelet/test/lab"
)

// libraryTools returns the programs of the tests that will run. virtual-kubelet
// takes minutes to compile, which a run of other tests should not wait for.
func libraryTools() (tools []lab.Tool) {
	for test, tool := range map[string]lab.Tool{
		"TestExampleBackend":             {Name: "example-backend", Module: "examples/backend", Package: ".", Fresh: true},
		"TestProviderUnderBothLibraries": {Name: "compare", Module: "provider", Package: "./internal/compare", Fresh: true},
	} {
		if willRun(test) {
			tools = append(tools, tool)
		}
	}
	if slices.ContainsFunc([]string{"TestBackendReportsItsNode", "TestBackendReportThatIsPartlyRefused", "TestBackendRaisesEvents"}, willRun) {
		tools = append(tools, lab.Tool{Name: "reporting-node", Module: ".", Package: "./internal/testing/reportingnode", Fresh: true})
	}
	return tools
}

// newVirtualNode returns a node that has a name and a namespace, but no runtime and
// no agent yet.
func newVirtualNode(t *testing.T, name string) *node {
	t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(cancel)
	n := &node{Node: &lab.Node{Name: name}, t: t, ctx: ctx, forged: map[string]bool{}, pods: cluster.Client.CoreV1().Pods(name)}
	n.must(cluster.AddNamespace(ctx, name))
	var err error
	n.history, err = cluster.WatchPods(ctx, name)
	n.must(err)
	t.Cleanup(func() {
		if t.Failed() && n.Agent != nil {
			t.Logf("end of the log of %s:\n%s", name, n.Agent.Tail(30))
		}
	})
	return n
}

// runProgram runs a node's program until the test ends, and waits for its Node.
func (n *node) runProgram(program string, args ...string) *v1.Node {
	n.t.Helper()
	nodes := cluster.Client.CoreV1().Nodes()
	n.Agent = cluster.Process(n.Name, program, args...)
	n.must(n.Agent.Start())
	n.t.Cleanup(func() {
		n.must(n.Agent.Stop(syscall.SIGTERM))
		n.must(nodes.Delete(n.ctx, n.Name, metav1.DeleteOptions{}))
	})
	var host *v1.Node
	n.must(n.Agent.Await(n.ctx, func(ctx context.Context) (err error) {
		host, err = nodes.Get(ctx, n.Name, metav1.GetOptions{})
		return err
	}))
	return host
}

func (n *node) addConfigMap(name string, data map[string]string) {
	n.t.Helper()
	_, err := cluster.Client.CoreV1().ConfigMaps(n.Name).Create(n.ctx, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	n.must(err)
}

func TestExampleBackend(t *testing.T) {
	t.Parallel()
	n := newVirtualNode(t, "functions")
	kubeconfig, err := cluster.KubeconfigOf("system:node:"+n.Name, "system:nodes")
	n.must(err)
	n.runProgram("example-backend", "-kubeconfig", kubeconfig)

	// This is the example's own pod, without its ConfigMap, and with containers that await and show its token.
	text, err := os.ReadFile(filepath.Join(cluster.Checkout, "examples/backend/pod.yaml"))
	n.must(err)
	var pod v1.Pod
	text, _, _ = bytes.Cut(text, []byte("\n---\n"))
	n.must(yaml.UnmarshalStrict(text, &pod))
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, v1.Container{
		Name: "token", Image: "wait-for", Args: []string{"/var/run/secrets/kubernetes.io/serviceaccount/token"},
	})
	pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{
		Name: "identity", Image: "serve", Args: []string{"8081", "/var/run/secrets/kubernetes.io/serviceaccount"}, Env: pod.Spec.Containers[0].Env,
	})
	n.create(&pod)
	n.await("site", exited("token", 0), running("content"), waiting("web", "PodInitializing"))
	n.addConfigMap("site", map[string]string{"index.html": "hello"})
	up := n.await("site", ready)
	n.contains("the site", n.fetch(up.Status.PodIP+":8080/index.html"), "hello")

	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: n.fetch(up.Status.PodIP + ":8081/token")}}
	review, err = cluster.Client.AuthenticationV1().TokenReviews().Create(n.ctx, review, metav1.CreateOptions{})
	n.must(err)
	n.contains("the token's user", review.Status.User.String(), "system:serviceaccount:functions:default", string(up.UID))

	n.must(cluster.Client.CoreV1().ConfigMaps(n.Name).Delete(n.ctx, "site", metav1.DeleteOptions{}))
	n.await("site", newerThan(up.Pod), not(ready), restarted("web", 0))
	n.awaitEvent("site", "Unhealthy", "404")
	n.awaitEvent("site", "Called", "spec.containers{web} the function serve")
	n.delete("site", 300)
	n.await("site", gone, exited("web", 0))
	n.checkHistory()
}

// fetch returns the body of an answer from a server in the lab.
func (n *node) fetch(url string) (body string) {
	n.t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	n.eventually(func() error {
		response, err := client.Get("http://" + url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		body = string(text)
		return err
	})
	return body
}
