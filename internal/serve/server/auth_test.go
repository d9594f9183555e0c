package server

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
)

// apiServer accepts each token "for NAME". A user's name is its rule: "only
// VERB SUBRESOURCE" or "except VERB SUBRESOURCE...". The group "admins" may do all.
type apiServer struct {
	tokenReviews, accessReviews atomic.Int32
	down                        atomic.Bool
}

func (a *apiServer) outage() error {
	if a.down.Load() {
		return errors.New("out of reach")
	}
	return nil
}

func (a *apiServer) ReviewToken(_ context.Context, spec authnv1.TokenReviewSpec) (authnv1.TokenReviewStatus, error) {
	a.tokenReviews.Add(1)
	name, ok := strings.CutPrefix(spec.Token, "for ")
	return authnv1.TokenReviewStatus{Authenticated: ok, User: authnv1.UserInfo{Username: name}}, a.outage()
}

func (a *apiServer) ReviewAccess(_ context.Context, spec authzv1.SubjectAccessReviewSpec) (authzv1.SubjectAccessReviewStatus, error) {
	a.accessReviews.Add(1)
	asked, rule := spec.ResourceAttributes, strings.Fields(spec.User)
	allowed := slices.Contains(spec.Groups, "admins")
	if len(rule) > 2 {
		allowed = (rule[0] == "only") == (rule[1] == asked.Verb && slices.Contains(rule[2:], asked.Subresource))
	}
	allowed = allowed && asked.Resource == "nodes" && asked.Name == "node1" && slices.Contains(spec.Groups, "system:authenticated")
	return authzv1.SubjectAccessReviewStatus{Allowed: allowed}, a.outage()
}

// issue returns a client certificate, or with no issuer an authority.
func issue(t *testing.T, issuer *tls.Certificate, name string, edits ...func(*x509.Certificate)) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	for _, edit := range edits {
		edit(template)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: append([][]byte{der}, issuer.Certificate...), PrivateKey: private, Leaf: leaf}
}

func asAdmin(c *x509.Certificate) { c.Subject.Organization = []string{"admins"} }

func writeCA(t *testing.T, path string, ca tls.Certificate) {
	must(t, os.WriteFile(path+".new", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Leaf.Raw}), 0o600))
	must(t, os.Rename(path+".new", path))
}

func guarded(t *testing.T, anonymous bool) (*node, *tls.Certificate) {
	api, ca, path := &apiServer{}, issue(t, nil, "ca"), filepath.Join(t.TempDir(), "ca.crt")
	writeCA(t, path, ca)
	return serve(t, newHollow(), withDebug, func(c *Config) {
		c.Auth = Auth{ClientCAFile: path, Tokens: true, Anonymous: anonymous, Reviewer: api}
	}), &ca
}

func TestEveryRouteIsGuarded(t *testing.T) {
	n, ca := guarded(t, false)
	otherCA := issue(t, nil, "ca")
	admin, forged := issue(t, ca, "root", asAdmin), issue(t, &otherCA, "root", asAdmin)
	reached, mux := map[string]bool{}, http.NewServeMux()
	for _, route := range n.routes() {
		reached[route.pattern] = false
		mux.Handle(route.pattern, route.handler)
	}

	// A session without an upgrade gets as far as a 400.
	const table = `
		200 GET  /pods pods proxy
		200 GET  /pods/ pods proxy
		200 GET  /runningpods/ pods proxy
		200 GET  /healthz healthz proxy
		200 GET  /healthz/ping healthz proxy
		200 GET  /configz configz proxy
		200 GET  /stats/summary stats
		200 POST /stats/summary stats
		200 GET  /metrics metrics
		200 GET  /metrics/probes metrics
		200 GET  /metrics/resource metrics
		200 GET  /metrics/cadvisor metrics
		200 GET  /containerLogs/ns/web/app proxy
		200 POST /run/ns/web/app?cmd=true proxy
		200 POST /run/ns/web/uid/app?cmd=true proxy
		400 GET  /exec/ns/web/app proxy
		400 POST /exec/ns/web/app proxy
		400 GET  /exec/ns/web/uid/app proxy
		400 POST /exec/ns/web/uid/app proxy
		400 GET  /attach/ns/web/app proxy
		400 POST /attach/ns/web/app proxy
		400 GET  /attach/ns/web/uid/app proxy
		400 POST /attach/ns/web/uid/app proxy
		400 GET  /portForward/ns/web proxy
		400 POST /portForward/ns/web proxy
		400 GET  /portForward/ns/web/uid proxy
		400 POST /portForward/ns/web/uid proxy
		404 GET  /stats/other stats
		200 GET  /metrics/slis metrics
		404 GET  /metrics/other metrics
		200 GET  /logs/syslog log
		404 POST /logs/syslog log
		501 POST /checkpoint/ns/web/app checkpoint
		404 GET  /checkpoint/ns/web/app checkpoint
		200 GET  /statusz statusz
		404 POST /statusz statusz
		200 GET  /flagz configz
		404 POST /flagz configz
		200 GET  /debug/pprof/ proxy
		400 PUT  /debug/flags/v proxy
		404 GET  /other proxy`
	for row := range strings.Lines(strings.TrimSpace(table)) {
		cells := strings.Fields(row)
		served, method, path, subresources := cells[0], cells[1], cells[2], cells[3:]
		_, pattern := mux.Handler(httptest.NewRequest(method, path, nil))
		reached[pattern] = true

		check := func(who string, as caller, want string) {
			if code, body := n.call(as, method, n.url(path)); fmt.Sprint(code) != want {
				t.Errorf("%s %s with %s: got %d %.80q, want %s", method, path, who, code, body, want)
			}
		}
		verb := map[string]string{"GET": "get", "POST": "create", "PUT": "update"}[method]
		allElse := "except " + verb + " " + strings.Join(subresources, " ")
		check("nothing", caller{}, "401")
		check("a wrong token", caller{token: "guess"}, "401")
		check("another authority's certificate", caller{cert: forged}, "401")
		check("a token for all else", caller{token: "for " + allElse}, "403")
		check("a certificate for all else", caller{cert: issue(t, ca, allElse)}, "403")
		check("an admin's certificate", caller{cert: admin}, served)
		for _, subresource := range subresources {
			check("leave for "+subresource, caller{token: "for only " + verb + " " + subresource}, served)
		}
	}
	for pattern, ok := range reached {
		if !ok {
			t.Errorf("the table lacks %q", pattern)
		}
	}
}

func TestWrongCredentialsAreNotAnonymous(t *testing.T) {
	n, ca := guarded(t, true)
	leaf := issue(t, ca, "leaf")
	intermediate := issue(t, ca, "intermediate", func(c *x509.Certificate) { c.IsCA = true })
	expired := issue(t, ca, "root", asAdmin, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
	for name, c := range map[string]struct {
		as   caller
		want int
	}{
		"nothing":                 {caller{}, 403},
		"a wrong token":           {caller{token: "guess"}, 401},
		"expired":                 {caller{cert: expired}, 401},
		"expired, with a token":   {caller{cert: expired, token: "for only get pods"}, 200},
		"nameless":                {caller{cert: issue(t, ca, "", asAdmin)}, 401},
		"issued by a leaf":        {caller{cert: issue(t, &leaf, "root", asAdmin)}, 401},
		"through an intermediate": {caller{cert: issue(t, &intermediate, "root", asAdmin)}, 200},
		"for servers": {caller{cert: issue(t, ca, "root", asAdmin, func(c *x509.Certificate) {
			c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		})}, 401},
	} {
		if code, body := n.call(c.as, "GET", n.url("/pods")); code != c.want {
			t.Errorf("%s: got %d %.80q, want %d", name, code, body, c.want)
		}
	}
}

func TestAPathCannotBorrowAnotherRoutesPermission(t *testing.T) {
	n, _ := guarded(t, false)
	for _, path := range []string{"/metrics/../pods", "/metrics/%2e%2e/pods", "/metrics%2f..%2fpods", "//pods"} {
		if code, _ := n.call(caller{token: "for only get metrics"}, "GET", n.url(path)); code != 403 && code != 404 {
			t.Errorf("%s: got %d", path, code)
		}
	}
}

func TestTheClientAuthorityIsReadAgain(t *testing.T) {
	n, old := guarded(t, false)
	next := issue(t, nil, "next")
	check := func() {
		t.Helper()
		for ca, want := range map[*tls.Certificate]int{old: 401, &next: 200} {
			if code, _ := n.call(caller{cert: issue(t, ca, "root", asAdmin)}, "GET", n.url("/pods")); code != want {
				t.Errorf("under %s: got %d, want %d", ca.Leaf.Subject, code, want)
			}
		}
	}
	writeCA(t, n.guard.ClientCAFile, next)
	check()
	must(t, os.WriteFile(n.guard.ClientCAFile, []byte("half saved"), 0o600))
	check()
}

func TestReviewsAreCachedAndAFailedOneDenies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &apiServer{}
		g, err := newGuard(Config{NodeName: "node1", Log: slog.New(slog.DiscardHandler), Auth: Auth{
			Tokens: true, Reviewer: api, TokenTTL: 2 * time.Minute, AllowTTL: 5 * time.Minute, DenyTTL: 30 * time.Second,
		}})
		must(t, err)
		handler := g.authenticated(g.authorized([]string{"stats"}, func(http.ResponseWriter, *http.Request) error { return nil }))
		const allowed, denied = "for only get stats", "for only get log"
		check := func(token string, want int, tokenReviews, accessReviews int32) {
			t.Helper()
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set("Authorization", "Bearer "+token)
			handler.ServeHTTP(w, r)
			if tokens, accesses := api.tokenReviews.Swap(0), api.accessReviews.Swap(0); w.Code != want || tokens != tokenReviews || accesses != accessReviews {
				t.Errorf("got %d after %d and %d reviews, want %d after %d and %d", w.Code, tokens, accesses, want, tokenReviews, accessReviews)
			}
		}
		check(allowed, 200, 1, 1)
		check(allowed, 200, 0, 0)
		check(denied, 403, 1, 1)
		check(denied, 403, 0, 0)
		time.Sleep(time.Minute)
		check(denied, 403, 0, 1)
		time.Sleep(3 * time.Minute)
		check(allowed, 200, 1, 0)

		time.Sleep(90 * time.Second)
		api.down.Store(true)
		check(allowed, 500, 0, 1)
		time.Sleep(time.Minute)
		check(allowed, 401, 1, 0)
		api.down.Store(false)
		check(allowed, 200, 1, 1)

		g.Reviewer = nil
		check("for anyone", 401, 0, 0)
	})
}

func TestTheServingCertificateIsKeptUntilItIsReplaced(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	inDir := func(c *Config) { c.TLS.CertDir = dir }
	servedBy := func(n *node) *x509.Certificate {
		resp := n.open(caller{}, "GET", n.url("/healthz"))
		defer resp.Body.Close()
		return resp.TLS.PeerCertificates[0]
	}
	n := serve(t, newHollow(), inDir)
	first := servedBy(n)
	must(t, first.VerifyHostname("node1"))
	if info, err := os.Stat(filepath.Join(dir, "kubelet.key")); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key: %v, %v", info, err)
	}
	if !servedBy(serve(t, newHollow(), inDir)).Equal(first) {
		t.Error("a restart changed the certificate")
	}
	must(t, selfSign("renewed", filepath.Join(dir, "kubelet.crt"), filepath.Join(dir, "kubelet.key")))
	must(t, servedBy(n).VerifyHostname("renewed"))
}

func TestBadSettingsAreNamed(t *testing.T) {
	taken := serve(t, newHollow()).api.listener.Addr().String()
	for want, edit := range map[string]func(*Config){
		"tlsMinVersion":      func(c *Config) { c.TLS.MinVersion = "1.2" },
		"TLS_NONE":           func(c *Config) { c.TLS.CipherSuites = []string{"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_NONE"} },
		"tlsPrivateKeyFile":  func(c *Config) { c.TLS.CertFile = "a.crt" },
		"missing.crt":        func(c *Config) { c.TLS.CertFile, c.TLS.KeyFile = "missing.crt", "missing.key" },
		"clientCAFile":       func(c *Config) { c.Auth.ClientCAFile = os.DevNull },
		"the HTTPS API":      func(c *Config) { c.Address = taken },
		"the read-only port": func(c *Config) { c.ReadOnlyAddress = taken },
		"the health port":    func(c *Config) { c.HealthzAddress = taken },
	} {
		config := Config{NodeName: "node1", Address: "127.0.0.1:0", TLS: TLS{CertDir: t.TempDir()}}
		edit(&config)
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
