package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
)

func withDebug(c *Config) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "<%s>", r.URL.Path) })
	c.Debug = Debug{NodeLogs: echo, Profiles: echo, Level: new(slog.LevelVar), Flags: map[string]string{"v": "2"}, Statusz: true}
}

func TestDebugRoutesCanBeTurnedOff(t *testing.T) {
	on, off := serve(t, newHollow(), withDebug), serve(t, newHollow())
	allOff := serve(t, newHollow(), withDebug, func(c *Config) { c.NoDebuggingHandlers = true })
	for path, c := range map[string]struct {
		text string
		off  int
	}{"/logs/syslog": {"</syslog>", 405}, "/debug/pprof/heap": {"</debug/pprof/heap>", 405}, "/flagz": {"v=2\n", 404}, "/statusz": {"Go version", 404}} {
		on.expect("GET", path, 200, c.text)
		off.expect("GET", path, c.off)
		allOff.expect("GET", path, 405)
	}
	off.expect("PUT", "/debug/flags/v", 405, "enableDebugFlagsHandler")
}

func (n *node) record(method, path, accept, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, n.url(path), strings.NewReader(body))
	r.Header.Set("Accept", accept)
	n.handler().ServeHTTP(w, r)
	return w
}

func TestVerbosityCanBeSet(t *testing.T) {
	n := serve(t, newHollow(), withDebug)
	for _, step := range []struct {
		body  string
		code  int
		level slog.Level
	}{{"4\n", 200, slog.LevelDebug}, {"-1", 400, slog.LevelDebug}, {"loud", 400, slog.LevelDebug}, {"0", 200, slog.LevelInfo}} {
		if w := n.record("PUT", "/debug/flags/v", "", step.body); w.Code != step.code || n.config.Debug.Level.Level() != step.level {
			t.Errorf("%q: got %d and the level %v", step.body, w.Code, n.config.Debug.Level)
		}
	}
}

func TestStatuszAndFlagzAsJSON(t *testing.T) {
	n := serve(t, newHollow(), withDebug)
	for kind, want := range map[string]string{"Flagz": `"flags":{"v":"2"}`, "Statusz": `"uptimeSeconds":`} {
		got := n.record("GET", "/"+strings.ToLower(kind), "application/json;v=v1beta1;g=config.k8s.io;as="+kind+",text/plain", "").Body.String()
		if !strings.HasPrefix(got, `{"kind":"`+kind+`","apiVersion":"config.k8s.io/v1beta1","metadata":{"name":"kubelet"}`) || !strings.Contains(got, want) {
			t.Errorf("got %s", got)
		}
	}
}

func TestTheReadOnlyPortOnlyDescribes(t *testing.T) {
	n := serve(t, newHollow(), withDebug, func(c *Config) { c.ReadOnlyAddress, c.Auth = "127.0.0.1:0", Auth{} })
	for want, requests := range map[int][]string{
		200: {"GET /pods", "GET /healthz", "GET /stats/summary", "GET /metrics", "GET /metrics/cadvisor", "GET /metrics/resource", "GET /metrics/probes"},
		404: {"GET /configz", "GET /flagz", "PUT /debug/flags/v", "POST /checkpoint/ns/web/app"},
		405: {"GET /logs/syslog", "GET /containerLogs/ns/web/app", "POST /run/ns/web/app?cmd=true", "GET /exec/ns/web/app", "GET /debug/pprof/heap"},
	} {
		for _, request := range requests {
			method, path, _ := strings.Cut(request, " ")
			if code, body := n.call(caller{}, method, "http://"+n.readOnly.listener.Addr().String()+path); code != want {
				t.Errorf("%s: got %d %.80q, want %d", request, code, body, want)
			}
		}
	}
	n.expect("GET", "/pods", 401)
}

type checkpointing struct{ *hollow.Backend }

func (checkpointing) Checkpoint(_ context.Context, key backend.ContainerKey, timeout time.Duration) (string, error) {
	return fmt.Sprint(key.Name, " within ", timeout), nil
}

func TestCheckpoint(t *testing.T) {
	n := serve(t, checkpointing{newHollow()})
	n.expect("POST", "/checkpoint/ns/web/app?timeout=7", 200, `{"items":["app within 7s"]}`)
	n.expect("POST", "/checkpoint/ns/web/app?timeout=soon", 400)
	n.expect("POST", "/checkpoint/ns/web/setup", 404, "not running")
	serve(t, checkpointing{newHollow()}, func(c *Config) { c.NoCheckpoints = true }).expect("POST", "/checkpoint/ns/web/app", 404)
}

func TestOnlyTheChosenCurvesAreAccepted(t *testing.T) {
	n := serve(t, newHollow(), func(c *Config) { c.TLS.Curves = []int32{24} })
	for curve, accepted := range map[tls.CurveID]bool{tls.CurveP384: true, tls.X25519: false} {
		conn, err := tls.Dial("tcp", n.api.listener.Addr().String(), &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{curve}})
		if (err == nil) != accepted {
			t.Errorf("%v: %v", curve, err)
		}
		if err == nil {
			must(t, conn.Close())
		}
	}
	for _, numbers := range [][]int32{{0}, {-1}, {22}, {1<<16 + 23}, {23, 23}} {
		if _, err := Curves(numbers); err == nil {
			t.Errorf("%v is accepted", numbers)
		}
	}
}

func TestTLSFilesCanBeReadOnce(t *testing.T) {
	dir, ca := t.TempDir(), issue(t, nil, "ca")
	writeCA(t, filepath.Join(dir, "ca.crt"), ca)
	n := serve(t, newHollow(), func(c *Config) {
		c.TLS, c.Auth = TLS{CertDir: dir, NoReload: true}, Auth{ClientCAFile: filepath.Join(dir, "ca.crt"), AlwaysAllow: true, NoReload: true}
	})
	writeCA(t, filepath.Join(dir, "ca.crt"), issue(t, nil, "another ca"))
	must(t, selfSign("renewed", filepath.Join(dir, "kubelet.crt"), filepath.Join(dir, "kubelet.key")))
	resp := n.open(caller{cert: issue(t, &ca, "root")}, "GET", n.url("/healthz"))
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK || resp.TLS.PeerCertificates[0].VerifyHostname("node1") != nil {
		t.Errorf("got %d from %v", resp.StatusCode, resp.TLS.PeerCertificates[0].DNSNames)
	}
}
