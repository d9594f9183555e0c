package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	podsv1alpha1 "k8s.io/kubelet/pkg/apis/pods/v1alpha1"

	"github.com/keelet/keelet/test/lab"
)

func (n *node) proxyPath(path string) string { return "/api/v1/nodes/" + n.Name + "/proxy" + path }

// route returns what the agent answers, through the API server.
func (n *node) route(path string) string {
	n.t.Helper()
	return n.output(n.kubectl("get", "--raw="+n.proxyPath(path)))
}

func TestNodeLogsAndDebuggingRoutes(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"enableSystemLogQuery": true}})
	pod := n.run(n.server("p", politely("app", "echo from-the-pod"))).Pod
	// The lab has a /var/log of its own.
	service := n.Name + "-daemon"
	n.writeFile("/var/log/"+service+".log", "from-the-host\n", 0o600)
	n.must(os.Symlink(n.ConfigFile, "/var/log/"+service+".link"))

	n.contains("the listing", n.route("/logs/"), service+".log")
	n.contains("a file", n.route("/logs/"+service+".log"), "from-the-host")
	n.contains("a query", n.route("/logs/?query="+service), "from-the-host")
	id := pod.Status.ContainerStatuses[0].ContainerID[len(n.scheme()):]
	n.contains("a container's link", n.route(fmt.Sprintf("/logs/containers/p_%s_app-%s.log", n.Name, id)), "from-the-pod")
	if out, err := n.kubectl("get", "--raw="+n.proxyPath("/logs/"+service+".link")).Output(); err == nil {
		t.Errorf("a link out of the logs was followed: %.80s", out)
	}

	n.contains("/flagz", n.route("/flagz"), "hostname-override", n.Name)
	n.contains("/statusz", n.route("/statusz"), "Binary version")
	n.contains("a profile", n.route("/debug/pprof/goroutine?debug=1"), "goroutine profile")
	n.must(cluster.Client.CoreV1().RESTClient().Put().AbsPath(n.proxyPath("/debug/flags/v")).Body([]byte("4")).Do(n.ctx).Error())
	n.run(n.server("q", polite("app")))
	n.contains("the log", n.Agent.Tail(200), "level=DEBUG")

	// The lab has no CRIU, so the runtime's refusal shows that it was asked.
	answer, err := cluster.Client.CoreV1().RESTClient().Post().AbsPath(n.proxyPath("/checkpoint/" + n.Name + "/p/app")).DoRaw(n.ctx)
	refusal := "checkpointing of"
	if n.Kind == lab.OCI {
		refusal = "not supported by this pod's backend"
	}
	n.contains(fmt.Sprint("a checkpoint's answer, ", err), string(answer), refusal)
	t.Log(string(answer))
}

func TestReadOnlyPort(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	n.Agent.Argv = append(n.Agent.Argv, fmt.Sprint("--read-only-port=", n.hostPort()))
	n.must(n.StartAgent(n.ctx))
	n.run(n.server("p", polite("app")))
	for path, want := range map[string]string{
		"/pods": `"name":"p"`, "/stats/summary": `"nodeName"`, "/metrics": `server_type="readonly"`,
		"/configz": "404", "/logs/": "405", "/containerLogs/" + n.Name + "/p/app": "405",
	} {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(fmt.Sprint("http://", lab.HostIP, ":", n.hostPort(), path))
		n.must(err)
		body, err := io.ReadAll(response.Body)
		n.must(errors.Join(err, response.Body.Close()))
		if response.StatusCode != http.StatusOK {
			body = []byte(response.Status)
		}
		n.contains(path, string(body), want)
	}
	n.drain()
}

func TestPodsAPI(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	uid := string(n.run(n.server("old", polite("app"))).UID)
	conn, err := grpc.NewClient("unix://"+filepath.Join(n.RootDir, "pods-api", "pods-api.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.must(err)
	defer conn.Close()
	client := podsv1alpha1.NewPodsClient(conn)
	describe := func(encoded []byte) string {
		var pod v1.Pod
		n.must(pod.Unmarshal(encoded))
		return fmt.Sprint(pod.Name, " ", pod.Status.Phase)
	}

	one, err := client.GetPod(n.ctx, &podsv1alpha1.GetPodRequest{PodUID: uid})
	n.must(err)
	list, err := client.ListPods(n.ctx, &podsv1alpha1.ListPodsRequest{})
	n.must(err)
	if describe(one.Pod) != "old Running" || len(list.Pods) != 1 || describe(list.Pods[0]) != "old Running" {
		t.Errorf("got %q, and a list of %d", describe(one.Pod), len(list.Pods))
	}

	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	watch, err := client.WatchPods(ctx, &podsv1alpha1.WatchPodsRequest{})
	n.must(err)
	await := func(want string) {
		t.Helper()
		for got := ""; got != want; {
			event, err := watch.Recv()
			if err != nil {
				t.Fatalf("no %q: %v", want, err)
			}
			got = fmt.Sprint(event.Type, " ", describe(event.Pod))
		}
	}
	await("ADDED old Running")
	await("INITIAL_SYNC_COMPLETE  ")
	n.create(n.server("new", polite("app")))
	await("ADDED new Pending")
	await("MODIFIED new Running")
	n.delete("old", 30)
	await("DELETED old ")
}
