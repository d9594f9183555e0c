package keelet_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start runs a node until stop is called.
func start(t *testing.T, node *keelet.Node) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- node.Run(ctx) }()
	return func() {
		t.Helper()
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("Run: %v", err)
		}
	}
}

func podOn(node string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "on-" + node}, Spec: v1.PodSpec{
		NodeName: node, RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(int64(30)),
		InitContainers: []v1.Container{{Name: "init", Image: "init"}}, Containers: []v1.Container{{Name: "app", Image: "app"}},
	}, Status: v1.PodStatus{Phase: v1.PodPending}}
}

func TestRunsPodsAndAdoptsThemAtTheNextRun(t *testing.T) {
	for name, stateDir := range map[string]string{"in memory": "", "with a StateDir": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, runtime := kubetest.New(t), hollow.New(hollow.Options{})
				node := keelet.New(keelet.Config{
					Name: "one", API: api.Config(), Backend: runtime, StateDir: stateDir, Log: api.Log,
					Labels: map[string]string{v1.LabelArchStable: "riscv64"}, Capacity: v1.ResourceList{v1.ResourcePods: resource.MustParse("7")},
					IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")},
				})
				kubetest.Put(api, "pods", podOn("one"))
				stop := start(t, node)
				time.Sleep(time.Second)
				if err := node.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "running already") {
					t.Errorf("a second Run gives %v", err)
				}
				stop()
				status := kubetest.Get[*v1.Node](api, "nodes", "one").Status
				if got := fmt.Sprint(status.Allocatable.Pods(), status.Allocatable.Cpu(), " ", status.NodeInfo.Architecture); got != "7 32 riscv64" {
					t.Errorf("the Node's pods, CPUs and architecture are %s", got)
				}
				before := kubetest.Get[*v1.Pod](api, "pods", "on-one")
				if before.Status.Phase != v1.PodRunning || before.Status.HostIP != "192.0.2.1" || api.Logged("registered the Node") != 1 {
					t.Fatalf("the pod's status is %+v", before.Status)
				}

				defer start(t, node)()
				time.Sleep(time.Minute)
				after := kubetest.Get[*v1.Pod](api, "pods", "on-one")
				if after.ResourceVersion != before.ResourceVersion {
					t.Errorf("the next Run changed the status to %+v", after.Status)
				}
				after.DeletionTimestamp, after.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64(30))
				kubetest.Put(api, "pods", after)
				time.Sleep(time.Second)
				if left, _ := runtime.List(t.Context()); len(left) > 0 || kubetest.Get[*v1.Pod](api, "pods", "on-one") != nil {
					t.Errorf("a deleted pod is still there; the backend has %+v", left)
				}
			})
		})
	}
}

// bare has no optional interface, and passes on each sandbox that it is asked for.
type bare struct {
	backend.Backend
	sandboxes chan backend.SandboxSpec
}

func (b bare) RunSandbox(ctx context.Context, spec backend.SandboxSpec) (backend.Sandbox, error) {
	b.sandboxes <- spec
	return b.Backend.RunSandbox(ctx, spec)
}

func TestABareBackendGetsDNSAndRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, runtime := kubetest.New(t), bare{hollow.New(hollow.Options{}), make(chan backend.SandboxSpec, 10)}
		pod := podOn("one")
		pod.Annotations, pod.Spec.DNSPolicy = map[string]string{hollow.RunFor: "1m"}, v1.DNSClusterFirst
		kubetest.Put(api, "pods", pod)
		defer start(t, keelet.New(keelet.Config{
			Name: "one", API: api.Config(), Backend: runtime,
			IPs:        []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
			ClusterDNS: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, ClusterDomain: "example.test",
		}))()
		time.Sleep(90 * time.Second)
		if len(runtime.sandboxes) != 1 {
			t.Fatalf("%d sandboxes were asked for", len(runtime.sandboxes))
		}
		if dns := (<-runtime.sandboxes).DNS; fmt.Sprint(dns.Servers, dns.Searches) != "[192.0.2.53] [default.svc.example.test svc.example.test example.test]" {
			t.Errorf("the sandbox's DNS is %+v", dns)
		}
		status := kubetest.Get[*v1.Pod](api, "pods", "on-one").Status
		if app := status.ContainerStatuses[0]; app.RestartCount != 1 || !app.Ready || len(status.HostIPs) != 2 {
			t.Errorf("after one exit the status is %+v", status)
		}
	})
}

func TestNodesShareTheCallersRegistryWhileTheyRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, registry := kubetest.New(t), prometheus.NewRegistry()
		var stops []func()
		for _, name := range []string{"one", "two"} {
			kubetest.Put(api, "pods", podOn(name))
			stops = append(stops, start(t, keelet.New(keelet.Config{Name: name, API: api.Config(), Backend: hollow.New(hollow.Options{}), Metrics: registry})))
		}
		time.Sleep(time.Second)
		for i, want := range []string{"one=1 two=1 ", "two=1 "} {
			families, err := registry.Gather()
			got := ""
			for _, family := range families {
				if family.GetName() == "kubelet_pod_start_duration_seconds" {
					for _, m := range family.Metric {
						got += fmt.Sprintf("%s=%d ", m.Label[0].GetValue(), m.Histogram.GetSampleCount())
					}
				}
			}
			if err != nil || got != want {
				t.Errorf("pod starts by node: %q, %v; want %q", got, err, want)
			}
			stops[i]()
		}
	})
}

// The real transport, with certificate files and a listener, has goroutines that
// the fake server's lacks.
func TestRunLeavesNoGoroutineAndRefusesUnknownCallers(t *testing.T) {
	asked := make(chan struct{}, 1)
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case asked <- struct{}{}:
		default:
		}
		<-r.Context().Done()
	}))
	api.EnableHTTP2 = true
	api.StartTLS()
	defer api.Close()
	before := goleak.IgnoreCurrent()

	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
	must(t, err)
	file := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(path, data, 0o600))
		return path
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	config := keelet.Config{
		Name: "one", Backend: hollow.New(hollow.Options{}), Server: &keelet.Server{Address: free.Addr().String()},
		API: &rest.Config{Host: api.URL, TLSClientConfig: rest.TLSClientConfig{
			CAFile: file(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})), CertFile: file(certPEM), KeyFile: file(keyPEM),
		}},
	}
	if err := keelet.New(config).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "address already in use") {
		t.Errorf("a port that is taken gives %v", err)
	}
	must(t, free.Close())

	stop := start(t, keelet.New(config))
	<-asked
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	response, err := client.Get("https://" + config.Server.Address + "/pods")
	for began := time.Now(); err != nil && time.Since(began) < time.Minute; time.Sleep(10 * time.Millisecond) {
		response, err = client.Get("https://" + config.Server.Address + "/pods")
	}
	must(t, err)
	must(t, response.Body.Close())
	if response.StatusCode != http.StatusUnauthorized {
		t.Errorf("a request without credentials got %s", response.Status)
	}
	stop()
	goleak.VerifyNone(t, before)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWrongConfigIsNamed(t *testing.T) {
	for want, spoil := range map[string]func(*keelet.Config){
		`Name: "Big"`:       func(c *keelet.Config) { c.Name = "Big" },
		`Name: ""`:          func(c *keelet.Config) { c.Name = "" },
		"too long":          func(c *keelet.Config) { c.Name = strings.Repeat("n", 64) },
		`Labels: "a b"`:     func(c *keelet.Config) { c.Labels = map[string]string{"key": "a b"} },
		`Taints: "Never"`:   func(c *keelet.Config) { c.Taints = []v1.Taint{{Key: "key", Effect: "Never"}} },
		`Capacity: "cpu"`:   func(c *keelet.Config) { c.Capacity = v1.ResourceList{"cpu": resource.MustParse("-1")} },
		`IPs: "invalid IP"`: func(c *keelet.Config) { c.IPs = make([]netip.Addr, 1) },
		"one of each family": func(c *keelet.Config) {
			c.IPs = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
		},
		"ClusterDNS:":         func(c *keelet.Config) { c.ClusterDNS = make([]netip.Addr, 1) },
		`Server.Address: ":0`: func(c *keelet.Config) { c.Server = &keelet.Server{Address: ":0"} },
		"Server.KeyFile":      func(c *keelet.Config) { c.Server = &keelet.Server{Address: "127.0.0.1:1", CertFile: "file"} },
		"no-such-file":        func(c *keelet.Config) { c.API.CAFile = "no-such-file" },
		"pod records":         func(c *keelet.Config) { c.StateDir = os.DevNull },
	} {
		synctest.Test(t, func(t *testing.T) {
			config := keelet.Config{Name: "one", API: kubetest.New(t).Config(), Backend: hollow.New(hollow.Options{})}
			spoil(&config)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := keelet.New(config).Run(ctx); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}

func TestAStateDirServesOneNodeAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, dir := kubetest.New(t), t.TempDir()
		node := func(name string) *keelet.Node {
			return keelet.New(keelet.Config{Name: name, API: api.Config(), Backend: hollow.New(hollow.Options{}), StateDir: dir})
		}
		stop := start(t, node("one"))
		synctest.Wait()
		if err := node("two").Run(t.Context()); err == nil || !strings.Contains(err.Error(), "another node is using "+dir) {
			t.Errorf("the second node gave %v", err)
		}
		stop()
		start(t, node("two"))()
	})
}
