package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelet/keelet/test/lab"
)

func (n *node) awaitLogged(text string) {
	n.t.Helper()
	n.eventually(func() error { return matching("the agent's log", n.Agent.Output(), text) })
}

// restartWith restarts the agent with other flags. It drops those that they replace, and
// a flag that has no value.
func (n *node) restartWith(flags ...string) {
	n.t.Helper()
	n.killAgent()
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		n.Agent.Argv = slices.DeleteFunc(n.Agent.Argv, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if value != "" {
			n.Agent.Argv = append(n.Agent.Argv, flag)
		}
	}
	n.startAgent()
}

func TestDeletedNodeStaysDeleted(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"nodeLeaseDurationSeconds": 4, "nodeStatusUpdateFrequency": "1s"}})
	n.patchNode(`{"spec":{"unschedulable":true}}`)
	n.must(cluster.Client.CoreV1().Nodes().Delete(n.ctx, n.Name, metav1.DeleteOptions{}))
	time.Sleep(5 * time.Second)
	if found, err := cluster.Client.CoreV1().Nodes().Get(n.ctx, n.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("the Node is back: %v, %v", found, err)
	}
	n.restartWith()
	n.eventually(n.isReady(v1.ConditionTrue))
}

func internalIPs(node *v1.Node) (ips []string) {
	for _, address := range node.Status.Addresses {
		if address.Type == v1.NodeInternalIP {
			ips = append(ips, address.Address)
		}
	}
	return ips
}

func TestNodeFollowsItsFlags(t *testing.T) {
	t.Parallel()
	const hint = "alpha.kubernetes.io/provided-node-ip"
	n := startNode(t, lab.NodeOptions{Flags: []string{"--cloud-provider=external", "--node-labels=team=a"}})
	n.awaitNode("the hint", func(node *v1.Node) bool { return node.Annotations[hint] == lab.HostIP })
	n.restartWith("--node-ip=", "--node-labels=team=b,"+v1.LabelTopologyZone+"=north")
	after := n.awaitNode("a zone and no hint", func(node *v1.Node) bool {
		return node.Labels[v1.LabelTopologyZone] == "north" && node.Annotations[hint] == ""
	})
	if after.Labels["team"] != "a" || !slices.Equal(internalIPs(after), []string{lab.HostIP}) {
		t.Errorf("the labels are %v and the addresses %v", after.Labels, after.Status.Addresses)
	}
}

// The lab has no default route, so the node finds its address by its name.
func TestNodeFollowsTheHostsAddress(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{Config: map[string]any{"nodeStatusUpdateFrequency": "1s"}})
	const first, second = "10.87.7.1", "10.87.7.2"
	ip := func(verb, address string) {
		t.Helper()
		n.output(exec.CommandContext(n.ctx, "ip", "address", verb, address+"/32", "dev", "host0"))
	}
	expect := func(address string) {
		t.Helper()
		n.awaitNode(address, func(node *v1.Node) bool { return slices.Equal(internalIPs(node), []string{address}) })
	}
	hosts := filepath.Join(n.Dir, "hosts")
	n.writeFile(hosts, fmt.Sprintf("%s %s\n%s %[2]s\n", first, n.Name, second), 0o644)
	n.Agent.Argv = slices.Concat(
		[]string{"unshare", "--mount", "--propagation=slave", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, hosts},
		slices.DeleteFunc(n.Agent.Argv, func(flag string) bool { return strings.HasPrefix(flag, "--node-ip=") }))
	ip("add", first)
	n.must(n.StartAgent(n.ctx))
	expect(first)
	ip("add", second)
	defer ip("delete", second)
	ip("delete", first)
	expect(second)
}

func TestNodeIsNotReadyWhileListingHangs(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Runtime: containerd(), Proxy: true, Config: map[string]any{"runtimeRequestTimeout": "10s", "nodeStatusUpdateFrequency": "1s"}})
	release := lab.Intercept(n.Proxy, func(ctx context.Context, _ *cri.ListContainersRequest, _ func(context.Context) (*cri.ListContainersResponse, error)) (*cri.ListContainersResponse, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	defer release()
	n.awaitNode("the cause", func(node *v1.Node) bool {
		ready := nodeCondition(node, v1.NodeReady)
		return ready.Status == v1.ConditionFalse && strings.HasPrefix(ready.Message, "PLEG is not healthy")
	})
	release()
	n.eventually(n.isReady(v1.ConditionTrue))
}

func (n *node) kubeconfigFile() string { return filepath.Join(n.Dir, "kubelet.conf") }

func (n *node) editKubeconfig(edit func(*api.Cluster, *api.AuthInfo)) {
	n.t.Helper()
	config, err := clientcmd.LoadFromFile(n.kubeconfigFile())
	n.must(err)
	edit(config.Clusters["lab"], config.AuthInfos["lab"])
	n.must(clientcmd.WriteToFile(*config, n.kubeconfigFile()))
}

func TestFailingCredentialPluginIsLogged(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	n.editKubeconfig(func(_ *api.Cluster, user *api.AuthInfo) {
		*user = api.AuthInfo{Exec: &api.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode, Command: "sh", Args: []string{"-c", "exit 7"},
		}}
	})
	n.startAgent()
	n.awaitLogged("executable sh failed with exit code 7")
}

func TestEachCauseOfAnOutageIsLogged(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Relay: true})
	n.Relay.Cut()
	n.awaitLogged("connection refused")

	// Its certificate is from an authority that the node does not trust.
	wrong := httptest.NewUnstartedServer(http.NotFoundHandler())
	n.must(wrong.Listener.Close())
	var err error
	wrong.Listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", n.Port+1))
	n.must(err)
	wrong.StartTLS()
	n.awaitLogged("unknown authority")
	time.Sleep(3 * time.Second)
	wrong.Close()
	if lines := strings.Count(n.Agent.Output(), "unknown authority"); lines != 1 {
		t.Errorf("the second cause is logged %d times", lines)
	}
	n.must(n.Relay.Restore())
}

// shedder stands before the API server, and can turn watches away as that does.
type shedder struct {
	shedding       atomic.Bool
	lists, watches atomic.Int32
	// open is the context of the watches that are let through.
	open atomic.Pointer[context.Context]
}

func (n *node) addShedder() *shedder {
	n.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", n.kubeconfigFile())
	n.must(err)
	target, err := url.Parse(config.Host)
	n.must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(config)
	n.must(err)

	s := &shedder{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("watch") && s.shedding.Load():
			s.watches.Add(1)
			w.Header().Set("Retry-After", "4")
			http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
			return
		case query.Has("watch"):
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(*s.open.Load(), cancel)()
			// Without the server's context the proxy ends a cancelled answer cleanly.
			r = r.WithContext(context.WithValue(ctx, http.ServerContextKey, nil))
		case query.Has("fieldSelector"):
			s.lists.Add(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	// The node's own certificate also serves at 127.0.0.1.
	pair, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
	n.must(err)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{pair}}, true
	server.StartTLS()
	n.t.Cleanup(func() {
		n.killAgent()
		server.Close()
	})
	n.editKubeconfig(func(cluster *api.Cluster, _ *api.AuthInfo) { cluster.Server = server.URL })
	return s
}

func TestShedWatchesWaitAndResume(t *testing.T) {
	t.Parallel()
	n := newNode(t, lab.NodeOptions{})
	s := n.addShedder()
	first, endWatches := context.WithCancel(n.ctx)
	defer endWatches()
	s.open.Store(&first)
	n.must(n.StartAgent(n.ctx))
	n.runCanary()
	n.drain()

	s.shedding.Store(true)
	s.open.Store(&n.ctx)
	lists := s.lists.Load()
	endWatches()
	n.eventually(func() error { return matching("the shed watches", fmt.Sprint(s.watches.Load() >= 3), "true") })
	pod := n.server("late", polite("app"))
	pod.Spec.AutomountServiceAccountToken = new(false)
	n.create(pod)
	time.Sleep(6 * time.Second)
	s.shedding.Store(false)
	n.await("late", ready)
	// Pods, the Node and Services are watched.
	if listed, shed := s.lists.Load()-lists, s.watches.Load(); listed > 0 || shed > 3*3 {
		t.Errorf("%d lists and %d watches while the server shed watches", listed, shed)
	}
	n.drain()
}

func TestKubeAPIQPSBoundsRequests(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{Config: map[string]any{"kubeAPIQPS": 2, "kubeAPIBurst": 1}})
	names := numbered("p", 4)
	for _, name := range names {
		pod := n.server(name, polite("app"))
		pod.Spec.AutomountServiceAccountToken = new(true)
		n.create(pod)
	}
	for _, name := range names {
		n.await(name, ready)
	}
	requests, err := n.Requests()
	n.must(err)
	tokens := slices.DeleteFunc(requests, func(r lab.Request) bool { return r.Object.Subresource != "token" })
	if len(tokens) < len(names) {
		t.Fatalf("%d requests for tokens", len(tokens))
	}
	// They leave 1.5 s apart in all, and the first may be late.
	if took := tokens[len(tokens)-1].At.Sub(tokens[0].At); took < time.Second {
		t.Errorf("%d tokens were asked for within %v", len(tokens), took)
	}
}

func TestTwoTagsOfOneImageAreShownAsAskedFor(t *testing.T) {
	t.Parallel()
	n := startNode(t, lab.NodeOptions{})
	files, err := lab.Busybox()
	n.must(err)
	image := lab.Image{Config: lab.ImageConfig{Cmd: []string{"twins"}}, Files: files}
	pod := n.server("p", polite("one"), polite("two"))
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.Image = "lab.test/twins:" + c.Name
		image.Names = append(image.Names, c.Image)
	}
	n.must(n.Import(n.ctx, image))
	statuses := n.run(pod).Status.ContainerStatuses
	for _, status := range statuses {
		if status.Image != "lab.test/twins:"+status.Name || status.ImageID != statuses[0].ImageID {
			t.Errorf("%s shows the image %s (%s)", status.Name, status.Image, status.ImageID)
		}
	}
}

func TestRunHoldsAPodToItsStorageLimit(t *testing.T) {
	t.Parallel()
	d := newDesk(newNode(t, lab.NodeOptions{Runtime: containerd()}), "limit")
	d.write("pod.yaml", `
apiVersion: v1
kind: Pod
metadata: {name: greedy}
spec:
  volumes: [{name: scratch, emptyDir: {sizeLimit: 1Mi}}]
  containers:
  - name: app
    image: BUSYBOX
    command: [sh, -c, "head -c 3000000 /dev/zero >/scratch/file; trap exit TERM; sleep 600 & wait"]
    volumeMounts: [{name: scratch, mountPath: /scratch}]
`)
	p := d.background("keelet run pod.yaml")
	d.shows(p, `exceeds the limit "1Mi"`)
	endsWith(t, p, 1)
	d.checkNothingLeft()
}
