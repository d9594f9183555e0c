package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent"
	"github.com/keelet/keelet/internal/agent/podenv"
	"github.com/keelet/keelet/internal/agent/record"
	"github.com/keelet/keelet/internal/agent/source"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/base/podspec"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(settling{m}) }

// settling waits for the tests' SPDY clients, which take a second to give up
// reporting that their connection is closed. That is longer than goleak waits.
type settling struct{ *testing.M }

func (m settling) Run() int {
	code := m.M.Run()
	for deadline := time.Now().Add(time.Minute); code == 0 && goleak.Find() != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	return code
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// background runs a loop until the test ends or stop is called.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

type fixedPods []*v1.Pod

func (fixedPods) Kind() podspec.Source { return podspec.SourceAPI }

func (pods fixedPods) Run(ctx context.Context, sink source.Sink) error {
	sink.Replace(pods)
	<-ctx.Done()
	return nil
}

// webKey is the first run of the one running container.
func webKey() backend.ContainerKey {
	return backend.ContainerKey{Pod: backend.PodRef{UID: "uid", Namespace: "ns", Name: "web"}, Name: "app"}
}

// runAgent runs the pod ns/web. Its init container "setup" has finished, "app" runs,
// and "stuck" cannot start. The volume "data" is a claim that no container mounts.
func runAgent(t *testing.T, b backend.Backend, metrics *Metrics) *agent.Agent {
	container := func(name string, pull v1.PullPolicy) v1.Container {
		return v1.Container{Name: name, Image: name + ":1", ImagePullPolicy: pull}
	}
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "uid", Namespace: "ns", Name: "web", Annotations: map[string]string{
			hollow.Stdout + ".app": "one\ntwo\n", hollow.Stderr + ".app": "oops\n", hollow.Stdout + ".setup": "<html>\n",
		}},
		Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyAlways, DNSPolicy: v1.DNSDefault, TerminationGracePeriodSeconds: new(int64(30)),
			InitContainers: []v1.Container{container("setup", v1.PullIfNotPresent)},
			Containers:     []v1.Container{container("app", v1.PullIfNotPresent), container("stuck", v1.PullNever)},
			Volumes: []v1.Volume{
				{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}}},
				{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}},
			},
		},
	}
	pod.Spec.Containers[0].TTY = true
	pod.Spec.Containers[0].ReadinessProbe = &v1.Probe{
		ProbeHandler:   v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"true"}}},
		TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3,
	}
	a, err := agent.New(agent.Config{
		Backends: map[string]backend.Backend{"": b}, Sources: []source.Source{fixedPods{pod}},
		Env: podenv.New(podenv.Config{}), Store: record.NewMemory(), Metrics: metrics,
	})
	must(t, err)
	a.SetNode(&v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{v1.ResourcePods: resource.MustParse("9")}}})
	background(t, a.Run)
	eventually(t, "the pod has settled", func() bool {
		p, ok := a.Find("ns", "web")
		if !ok || len(p.Pod.Status.ContainerStatuses) != 2 {
			return false
		}
		app, stuck := p.Pod.Status.ContainerStatuses[0], p.Pod.Status.ContainerStatuses[1]
		return app.Ready && stuck.State.Waiting.Reason == "ErrImageNeverPull"
	})
	return a
}

// node is a running server.
type node struct {
	*Server
	t    *testing.T
	stop func()
}

// serve runs a server, open to all unless an edit says otherwise, with an agent on b.
func serve(t *testing.T, b backend.Backend, edits ...func(*Config)) *node {
	config := Config{
		NodeName: "node1", Address: "127.0.0.1:0", TLS: TLS{CertDir: t.TempDir()},
		Auth: Auth{Anonymous: true, AlwaysAllow: true}, Metrics: NewMetrics(), Meter: fixedStats{},
		drainTick: time.Millisecond,
	}
	config.Pods = runAgent(t, b, config.Metrics)
	for _, edit := range edits {
		edit(&config)
	}
	s, err := New(config)
	must(t, err)
	return &node{s, t, background(t, s.Run)}
}

func newHollow() *hollow.Backend { return hollow.New(hollow.Options{}) }

func (n *node) url(path string) string { return "https://" + n.api.listener.Addr().String() + path }

// caller is a set of credentials.
type caller struct {
	token string
	cert  tls.Certificate
}

func (n *node) open(as caller, method, url string) *http.Response {
	n.t.Helper()
	req, err := http.NewRequestWithContext(n.t.Context(), method, url, nil)
	must(n.t, err)
	if as.token != "" {
		req.Header.Set("Authorization", "Bearer "+as.token)
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &as.cert, nil },
	}}}
	resp, err := client.Do(req)
	must(n.t, err)
	return resp
}

func (n *node) call(as caller, method, url string) (code int, body string) {
	n.t.Helper()
	resp := n.open(as, method, url)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(n.t, err)
	return resp.StatusCode, string(data)
}

// expect checks a request's status, and that its body holds some texts.
func (n *node) expect(method, path string, wantCode int, texts ...string) (body string) {
	n.t.Helper()
	code, body := n.call(caller{}, method, n.url(path))
	if code != wantCode {
		n.t.Errorf("%s %s: got %d %q, want %d", method, path, code, body, wantCode)
	}
	for _, text := range texts {
		if !strings.Contains(body, text) {
			n.t.Errorf("%s %s lacks %q in:\n%s", method, path, text, body)
		}
	}
	return body
}

func TestPodsAndConfig(t *testing.T) {
	n := serve(t, newHollow(), func(c *Config) { c.Configz = map[string]int{"maxPods": 7} })
	var pods v1.PodList
	must(t, json.Unmarshal([]byte(n.expect("GET", "/pods", 200)), &pods))
	if pods.Kind != "PodList" || len(pods.Items) != 1 || pods.Items[0].Status.PodIP == "" {
		t.Errorf("got %+v", pods)
	}
	n.expect("GET", "/runningpods/", 200, `"containers":[{"name":"app","image":"app:1","resources":{}}]`)
	n.expect("GET", "/configz", 200, `{"kubeletconfig":{"maxPods":7}}`)
}

func TestTheHealthPortServesNothingElse(t *testing.T) {
	n := serve(t, newHollow(), func(c *Config) { c.Address, c.HealthzAddress = "", "127.0.0.1:0" })
	for path, want := range map[string]int{"/healthz": 200, "/healthz/syncloop": 200, "/healthz/other": 404, "/pods": 404} {
		if code, body := n.call(caller{}, "GET", "http://"+n.healthz.listener.Addr().String()+path); code != want || (body == "ok") != (want == 200) {
			t.Errorf("%s: got %d %q", path, code, body)
		}
	}
}

func TestDebuggingHandlersCanBeTurnedOff(t *testing.T) {
	n := serve(t, newHollow(), func(c *Config) { c.NoDebuggingHandlers = true })
	n.expect("GET", "/containerLogs/ns/web/app", 405)
	for _, path := range []string{"/exec/ns/web/app", "/attach/ns/web/uid/app", "/run/ns/web/app", "/portForward/ns/web"} {
		n.expect("POST", path, 405, "enableDebuggingHandlers")
	}
	n.expect("GET", "/pods", 200)
}

func TestWhatABackendLacksIsNotImplemented(t *testing.T) {
	b := newHollow()
	n := serve(t, struct {
		backend.Backend
		backend.Imager
		backend.Prober
		backend.Watcher
	}{b, b, b, b}, func(c *Config) { c.Meter = nil })
	for _, path := range []string{"/containerLogs/ns/web/app", "/stats/summary", "/metrics/resource", "/metrics/cadvisor"} {
		n.expect("GET", path, 501, "not supported")
	}
	n.expect("GET", "/metrics", 200)
}
