package probe_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/agent/probe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var web = intstr.FromString("web")

// at returns a container whose port "web" is the listener's.
func at(listener net.Listener) probe.Target {
	address := listener.Addr().(*net.TCPAddr)
	return probe.Target{IP: address.IP.String(), Container: &v1.Container{Ports: []v1.ContainerPort{{Name: "web", ContainerPort: int32(address.Port)}}}}
}

// expect wants "pass: ", "warn: ", "fail: " or "none: ", and a part of the output or error.
func expect(ctx context.Context, t *testing.T, target probe.Target, handler v1.ProbeHandler, want string) {
	t.Helper()
	timeout := int32(30)
	if strings.Contains(want, "deadline") {
		timeout = 1
	}
	result, err := probe.Run(ctx, target, backend.Liveness, &v1.Probe{ProbeHandler: handler, TimeoutSeconds: timeout})
	got := "fail: " + result.Output
	switch {
	case err != nil:
		got = "none: " + err.Error()
	case result.Warning:
		got = "warn: " + result.Output
	case result.Passed:
		got = "pass: " + result.Output
	}
	if got[:5] != want[:5] || !strings.Contains(got, want[6:]) || len(result.Output) > 10<<10 {
		t.Errorf("got %.200q (%d bytes), want %q", got, len(got), want)
	}
}

func serve(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/echo":
		fmt.Fprintln(w, r.Proto, r.URL.RawQuery, r.UserAgent(), r.Header["Accept"], r.Header["X"], r.Host)
	case "/to":
		http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
	case "/loop":
		http.Redirect(w, r, "/loop", http.StatusFound)
	case "/endless":
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, "\xffmore")
		}
	case "/hang":
		<-r.Context().Done()
	default:
		http.Error(w, "private", http.StatusInternalServerError)
	}
}

func httpGet(path string, headers ...v1.HTTPHeader) v1.ProbeHandler {
	return v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: web, Path: path, HTTPHeaders: headers}}
}

// overdue is a context whose deadline has passed, and whose timer has yet to fire.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestHTTP(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(serve))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	target := at(server.Listener)
	otherHost := strings.Replace(server.URL, target.IP, "localhost", 1)
	for path, want := range map[string]string{
		"/echo?a=1":                  "pass: HTTP/1.1 a=1 kube-probe/1.37 [*/*]",
		"echo":                       "pass: kube-probe",
		"/error":                     "fail: HTTP probe failed with statuscode: 500",
		"/to?/error":                 "fail: statuscode: 500",
		"/to?" + otherHost + "/fail": "warn: Probe terminated redirects",
		"/loop":                      "fail: stopped after 10 redirects",
		"/endless":                   "pass: ?more",
		"/hang":                      "fail: deadline exceeded",
	} {
		expect(t.Context(), t, target, httpGet(path), want)
	}
	expect(t.Context(), t, target, httpGet("/echo",
		v1.HTTPHeader{Name: "accept"}, v1.HTTPHeader{Name: "user-agent", Value: "me"}, v1.HTTPHeader{Name: "host", Value: "site"},
		v1.HTTPHeader{Name: "x", Value: "1"}, v1.HTTPHeader{Name: "X", Value: "2"}), "pass: me [] [1 2] site")
	expect(t.Context(), t, target, httpGet("/echo", v1.HTTPHeader{Name: "x", Value: "1\r\nHost: other"}), "fail: invalid header field value")
	h2 := httpGet("/echo")
	h2.HTTPGet.Protocol = new(v1.HTTPProtocolHTTP2)
	expect(t.Context(), t, target, h2, "pass: HTTP/2.0")

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	expect(ctx, t, target, httpGet("/hang"), "none: probe")
	expect(overdue{t.Context()}, t, target, httpGet("/hang"), "none: probe")

	secure := httptest.NewTLSServer(http.HandlerFunc(serve))
	defer secure.Close()
	https := httpGet("/echo")
	https.HTTPGet.Scheme = v1.URISchemeHTTPS
	expect(t.Context(), t, at(secure.Listener), https, "pass: kube-probe")
}

func TestHTTPServersThatAreNotGos(t *testing.T) {
	secure := httptest.NewTLSServer(http.HandlerFunc(serve))
	defer secure.Close()
	for answer, want := range map[string]string{
		"HTTP/1.0 200 OK\n\nup": "pass: up",
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 503 Busy\r\n\r\n":        "fail: statuscode: 503",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nup":                   "none: then broke off",
		"HTTP/1.1 302 Found\r\nLocation: " + secure.URL + "/echo\r\n\r\n":  "pass: kube-probe",
		"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2<<20) + "\r\n\r\n": "fail: EOF",
		"SSH-2.0-OpenSSH\r\n": "fail: malformed HTTP",
		"":                    "fail: EOF",
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		var serving sync.WaitGroup
		serving.Go(func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
					_, _ = io.WriteString(conn, answer) // The probe may hang up first.
				}
			}
		})
		expect(t.Context(), t, at(listener), httpGet("/"), want)
		_ = listener.Close()
		serving.Wait()
	}
}

func TestTCPAndGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, checks := grpc.NewServer(), health.NewServer()
	checks.SetServingStatus("sick", healthv1.HealthCheckResponse_NOT_SERVING)
	healthv1.RegisterHealthServer(server, checks)
	go func() { _ = server.Serve(listener) }()
	target := at(listener)
	tcp := v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: web}}
	check := func(service string) v1.ProbeHandler {
		return v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: target.Container.Ports[0].ContainerPort, Service: &service}}
	}
	expect(t.Context(), t, target, tcp, "pass: ")
	expect(t.Context(), t, target, check(""), "pass: ")
	expect(t.Context(), t, target, check("sick"), "fail: NOT_SERVING")
	expect(t.Context(), t, target, check("unknown"), "fail: NotFound")
	expect(t.Context(), t, probe.Target{Container: target.Container}, tcp, "none: no address")
	expect(t.Context(), t, probe.Target{Container: &v1.Container{}, IP: target.IP}, tcp, `none: no port "web"`)
	server.Stop()
	expect(t.Context(), t, target, tcp, "fail: refused")
	expect(t.Context(), t, target, check(""), "fail: refused")
}

// commander acts out its command's first word.
type commander struct{ backend.Backend }

func (commander) Command(_ context.Context, _ backend.ContainerKey, argv []string, _ time.Duration) (backend.CommandResult, error) {
	result := backend.CommandResult{Output: []byte(strings.Join(argv, " ")), TimedOut: argv[0] == "sleep"}
	switch argv[0] {
	case "false":
		result.Code = 1
	case "missing":
		return backend.CommandResult{}, backend.ErrPermanent
	case "outage":
		return backend.CommandResult{}, backend.ErrRetry
	}
	return result, nil
}

func TestExec(t *testing.T) {
	target := probe.Target{Backend: commander{}, Container: &v1.Container{Env: []v1.EnvVar{{Name: "A", Value: "1"}}}}
	for command, want := range map[string]string{
		"true $(A) $(B)": "pass: true 1 $(B)", "false why": "fail: false why", "sleep": "fail: timed out after 30s", "missing": "none: ", "outage": "none: ",
	} {
		expect(t.Context(), t, target, v1.ProbeHandler{Exec: &v1.ExecAction{Command: strings.Fields(command)}}, want)
	}
	for command, want := range map[string]error{"true": nil, "false": backend.ErrPermanent, "missing": backend.ErrPermanent, "outage": backend.ErrRetry} {
		if _, err := probe.Hook(t.Context(), target, backend.PreStop, &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{command}}}); !errors.Is(err, want) {
			t.Errorf("hook %s: got %v, want %v", command, err, want)
		}
	}
	// The fake prints its arguments, which the error names once, as the command.
	output, err := probe.Hook(t.Context(), target, backend.PreStop, &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"false", "token"}}})
	if output != "false token" || strings.Contains(err.Error(), output) {
		t.Errorf("a failed hook gave the output %q and the error %q, want the output apart", output, err)
	}
}

// printer fails every command with the same output.
type printer struct {
	backend.Backend
	output []byte
}

func (p printer) Command(context.Context, backend.ContainerKey, []string, time.Duration) (backend.CommandResult, error) {
	return backend.CommandResult{Code: 1, Output: p.output}, nil
}

// A run keeps the output that ended it, and a part of a copy would keep the whole.
func TestLongOutputIsNotCopied(t *testing.T) {
	const size = 16 << 20
	target := probe.Target{Backend: printer{output: []byte(strings.Repeat("x", size))}, Container: &v1.Container{}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result, err := probe.Run(t.Context(), target, backend.Liveness, &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"yes"}}}})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || len(result.Output) != 10<<10 || allocated > size/2 {
		t.Errorf("got %d bytes of output and the error %v, and allocated %d bytes", len(result.Output), err, allocated)
	}
}

func TestHTTPHook(t *testing.T) {
	seen := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.UserAgent() + " " + r.Header.Get("Authorization")
		w.WriteHeader(http.StatusInternalServerError)
	}))
	defer server.Close()
	hook := &v1.LifecycleHandler{HTTPGet: httpGet("/", v1.HTTPHeader{Name: "Authorization", Value: "hush"}).HTTPGet}
	for scheme, want := range map[v1.URIScheme]string{v1.URISchemeHTTP: "kube-lifecycle/1.37 hush", v1.URISchemeHTTPS: "kube-lifecycle/1.37 "} {
		hook.HTTPGet.Scheme = scheme
		if _, err := probe.Hook(t.Context(), at(server.Listener), backend.PreStop, hook); err != nil {
			t.Fatal(err)
		}
		if got := <-seen; got != want {
			t.Errorf("%s: the server saw %q, want %q", scheme, got, want)
		}
	}
	server.Close()
	if _, err := probe.Hook(t.Context(), at(server.Listener), backend.PreStop, hook); !errors.Is(err, backend.ErrPermanent) {
		t.Errorf("with no server: %v", err)
	}
}

type prober struct{ commander }

func (prober) Probe(_ context.Context, _ backend.ContainerKey, kind backend.ProbeKind, _ *v1.Probe) (backend.ProbeResult, error) {
	return backend.ProbeResult{Output: string(kind)}, nil
}

func (prober) Hook(_ context.Context, _ backend.ContainerKey, kind backend.HookKind, _ *v1.LifecycleHandler) error {
	return backend.Errorf(backend.ErrUnsupported, "%s", kind)
}

func TestProberTakesOver(t *testing.T) {
	target, action := probe.Target{Backend: prober{}}, &v1.ExecAction{Command: []string{"true"}}
	expect(t.Context(), t, target, v1.ProbeHandler{Exec: action}, "fail: Liveness")
	if _, err := probe.Hook(t.Context(), target, backend.PreStop, &v1.LifecycleHandler{Exec: action}); !errors.Is(err, backend.ErrUnsupported) || err.Error() != "PreStop" {
		t.Errorf("the hook did not go to the backend: %v", err)
	}
}
