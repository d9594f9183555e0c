package registry

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
)

const manifest = `{"schemaVersion": 2}`

var content = bytes.Repeat([]byte("0123456789"), 10000)

// answer is a registry with one manifest and one blob, under every name.
func answer(w http.ResponseWriter, request *http.Request) {
	if strings.Contains(request.URL.Path, "/manifests/") {
		fmt.Fprint(w, manifest)
		return
	}
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
}

func unstarted(t *testing.T, handler http.HandlerFunc) (_ *httptest.Server, host string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	return server, server.Listener.Addr().String()
}

func serve(t *testing.T, handler http.HandlerFunc) (host string) {
	server, host := unstarted(t, handler)
	server.Start()
	return host
}

// certsDir makes a certs.d of files, by their paths in it.
func certsDir(t *testing.T, files map[string]string) []string {
	dir := t.TempDir()
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return []string{dir}
}

// fetch reads the manifest and the blob.
func fetch(t *testing.T, domain string, opts Options) error {
	t.Helper()
	opts.FirstRetry = time.Millisecond
	r, err := Open(domain, "team/app", opts)
	if err != nil {
		return err
	}
	defer r.Close()
	text, err := r.Manifest(t.Context(), "latest")
	if err != nil {
		return err
	}
	blob := r.Blob(t.Context(), digest.FromBytes(content), int64(len(content)))
	defer blob.Close()
	got, err := io.ReadAll(blob)
	if err == nil && (string(text) != manifest || !bytes.Equal(got, content)) {
		t.Errorf("got %q and a blob of %d bytes, which are not what was served", text, len(got))
	}
	return err
}

// expect checks that an error has a text, or for "" that there is none. None may have a secret.
func expect(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	if err != nil && (strings.Contains(err.Error(), "hunter") || strings.Contains(err.Error(), "\x1b")) {
		t.Errorf("%q has a secret or an escape code", err)
	}
}

func TestBasicLogin(t *testing.T) {
	host := serve(t, func(w http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); user != "me" || password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, fmt.Sprintf(`{"errors": [{"message": "\u001b[2J%s is wrong"}]}`, password), http.StatusUnauthorized)
			return
		}
		answer(w, request)
	})
	for login, want := range map[Login]string{
		{Username: "me", Password: "hunter2"}: "",
		{Username: "me", Password: "hunter3"}: `\x1b[2J[hidden] is wrong; the login is wrong`,
		{}:                                    "needs a login",
	} {
		err := fetch(t, host, Options{Login: login})
		if expect(t, err, want); err != nil && !errors.Is(err, ErrDenied) {
			t.Errorf("%v is not a denial", err)
		}
	}
	// A server for all registries must not get the login of each.
	for dir, want := range map[string]string{"registry.test": "", "_default": "needs a login"} {
		dirs := certsDir(t, map[string]string{dir + "/hosts.toml": `server = "http://` + host + `"`})
		expect(t, fetch(t, "registry.test", Options{HostsDirs: dirs, Login: Login{Username: "me", Password: "hunter2"}}), want)
	}
}

func TestTokens(t *testing.T) {
	var issued atomic.Int32
	service := serve(t, func(w http.ResponseWriter, request *http.Request) {
		_, password, _ := request.BasicAuth()
		if request.FormValue("scope") != "repository:team/app:pull" || password != "hunter2" && request.FormValue("refresh_token") != "hunter-identity" {
			http.Error(w, "{}", http.StatusUnauthorized)
			return
		}
		issued.Add(1)
		fmt.Fprint(w, `{"access_token": "hunter-access"}`)
	})
	storage := serve(t, func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "" {
			t.Error("the token has followed a redirect to another server")
		}
		answer(w, request)
	})
	host := serve(t, func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer hunter-access" {
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+service+`/token",service="test",scope="repository:team/app:pull"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, request, "http://"+storage+request.URL.Path, http.StatusTemporaryRedirect)
	})
	for login, want := range map[Login]string{
		{Username: "me", Password: "hunter2"}: "", {IdentityToken: "hunter-identity"}: "", {RegistryToken: "hunter-access"}: "",
		{Username: "me", Password: "hunter3"}: "the login is wrong", {}: "needs a login",
	} {
		expect(t, fetch(t, host, Options{Login: login}), want)
	}
	if issued.Load() != 2 {
		t.Errorf("two logins needed %d tokens", issued.Load())
	}
}

func TestASignedAddressStaysOutOfErrors(t *testing.T) {
	storage := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	host := serve(t, func(w http.ResponseWriter, request *http.Request) {
		http.Redirect(w, request, "http://"+storage+"/?signature=hunter2", http.StatusFound)
	})
	expect(t, fetch(t, host, Options{}), "EOF")
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	for _, test := range []struct {
		status, failures, requests int32
		retryAfter                 string
		kind                       error
	}{
		{status: 503, failures: 4, requests: 6},
		{status: 429, failures: 1, requests: 3, retryAfter: "1"},
		{status: 500, failures: 9, requests: 5, kind: ErrUnavailable},
		{status: 429, failures: 9, requests: 1, retryAfter: "21600", kind: ErrUnavailable},
		{status: 404, failures: 9, requests: 1, kind: ErrNotFound},
		{status: 403, failures: 9, requests: 1, kind: ErrDenied},
	} {
		var requests atomic.Int32
		began := time.Now()
		err := fetch(t, serve(t, func(w http.ResponseWriter, request *http.Request) {
			if requests.Add(1) > test.failures {
				answer(w, request)
				return
			}
			w.Header().Set("Retry-After", test.retryAfter)
			w.WriteHeader(int(test.status))
		}), Options{})
		if !errors.Is(err, test.kind) || requests.Load() != test.requests || test.retryAfter == "1" && time.Since(began) < time.Second {
			t.Errorf("%+v: got %v after %d requests and %v", test, err, requests.Load(), time.Since(began))
		}
	}
}

func TestABrokenDownloadGoesOn(t *testing.T) {
	const part = 9000
	for name, test := range map[string]struct {
		ignoresRanges, stalls bool
	}{"cut": {}, "with no ranges": {ignoresRanges: true}, "stalled": {stalls: true}} {
		var requests atomic.Int32
		host := serve(t, func(w http.ResponseWriter, request *http.Request) {
			if test.ignoresRanges {
				request.Header.Del("Range")
			}
			count := int(requests.Add(1)) - 1
			if count == 0 || test.stalls && count > 1 {
				answer(w, request)
				return
			}
			// More connections break than there are attempts, but each gets further.
			whole := httptest.NewRecorder()
			answer(whole, request)
			w.Header().Set("Content-Range", whole.Header().Get("Content-Range"))
			w.WriteHeader(whole.Code)
			if test.ignoresRanges {
				_, _ = io.CopyN(w, whole.Body, int64(count*part)) // The last is shorter.
			} else {
				_, _ = io.CopyN(w, whole.Body, part)
			}
			w.(http.Flusher).Flush()
			if test.stalls {
				<-request.Context().Done()
			}
			panic(http.ErrAbortHandler)
		})
		opts := Options{}
		if test.stalls {
			opts.Stall = time.Second
		}
		if err := fetch(t, host, opts); err != nil || !test.stalls && requests.Load() != 13 {
			t.Errorf("%s: got %v after %d requests", name, err, requests.Load())
		}
	}
}

func TestMirrors(t *testing.T) {
	asked := make(chan string, 100)
	server := func(name string, has bool) string {
		return serve(t, func(w http.ResponseWriter, request *http.Request) {
			path, _, _ := strings.Cut(request.URL.Path, ":")
			asked <- strings.Join(strings.Fields(fmt.Sprintln(name, path, request.URL.RawQuery, request.Header.Get("X-Key"))), " ")
			if has {
				answer(w, request)
				return
			}
			w.WriteHeader(http.StatusNotFound)
		})
	}
	hosts := fmt.Sprintf(`server = "http://%s"
		[host."http://%s/cache"]
		override_path = true
		header.x-key = "hunter2"
		[host."http://%s/prefix"]
		capabilities = ["pull"]`, server("origin", true), server("empty", false), server("blobs", true))
	expect(t, fetch(t, "registry.test", Options{HostsDirs: certsDir(t, map[string]string{"registry.test/hosts.toml": hosts})}), "")
	close(asked)
	var got []string
	for request := range asked {
		got = append(got, request)
	}
	if want := []string{
		"empty /cache/team/app/manifests/latest ns=registry.test hunter2", "origin /v2/team/app/manifests/latest ns=registry.test",
		"empty /cache/team/app/blobs/sha256 ns=registry.test hunter2", "blobs /prefix/v2/team/app/blobs/sha256 ns=registry.test",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAMirrorGetsNoLoginAndItsFailureStopsNothing(t *testing.T) {
	var brokenAsked atomic.Int32
	broken := serve(t, func(http.ResponseWriter, *http.Request) {
		brokenAsked.Add(1)
		panic(http.ErrAbortHandler)
	})
	curious := serve(t, func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "" {
			t.Error("a mirror got the registry's login")
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	dirs := certsDir(t, map[string]string{"_default/hosts.toml": fmt.Sprintf("[host.'http://%s']\n[host.'http://%s']", broken, curious)})
	expect(t, fetch(t, serve(t, answer), Options{HostsDirs: dirs, Login: Login{Username: "me", Password: "hunter2"}}), "")
	if brokenAsked.Load() != 1 {
		t.Errorf("a mirror that does not answer was asked %d times", brokenAsked.Load())
	}
}

func TestPlainHTTPIsOnlyForLoopbackUnlessAskedFor(t *testing.T) {
	for domain, want := range map[string]string{
		"docker.io": "https://registry-1.docker.io/v2 false", "10.0.0.5:5000": "https://10.0.0.5:5000/v2 false", "registry.local": "https://registry.local/v2 false",
		"localhost:5000": "https://localhost:5000/v2 true", "[::1]:5000": "https://[::1]:5000/v2 true",
	} {
		endpoints, err := endpointsOf(domain, nil)
		if got := fmt.Sprint(endpoints[0].base.String(), " ", endpoints[0].mayBePlain); got != want || err != nil {
			t.Errorf("%s: got %s, %v", domain, got, err)
		}
	}
	host := serve(t, answer)
	dirs := certsDir(t, map[string]string{"registry.test/hosts.toml": fmt.Sprintf("server = %q", host)})
	expect(t, fetch(t, "registry.test", Options{HostsDirs: dirs}), `to allow that, put server = "http://`+host+`" in `+dirs[0])
}

func TestPrivateAuthorities(t *testing.T) {
	open, openHost := unstarted(t, answer)
	open.StartTLS()
	strict, strictHost := unstarted(t, answer)
	strict.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	strict.StartTLS()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: open.Certificate().Raw}))
	der, err := x509.MarshalPKCS8PrivateKey(open.TLS.Certificates[0].PrivateKey)
	expect(t, err, "")
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	for _, test := range []struct {
		host  string
		files map[string]string
		want  string
	}{
		{openHost, nil, openHost + "/ca.crt"},
		{openHost, map[string]string{"ca.crt": certificate}, ""},
		{openHost, map[string]string{"ca.crt": "junk"}, "ca.crt holds no certificate in PEM"},
		{openHost, map[string]string{"hosts.toml": `ca = "my.pem"`, "my.pem": certificate}, ""},
		{openHost, map[string]string{"hosts.toml": `skip_verify = true`}, ""},
		{openHost, map[string]string{"hosts.toml": ``, "ca.crt": certificate}, `add ca = "FILE"`},
		{strictHost, map[string]string{"ca.crt": certificate}, strictHost + ": "},
		{strictHost, map[string]string{"ca.crt": certificate, "me.cert": certificate}, "me.key"},
		{strictHost, map[string]string{"ca.crt": certificate, "me.cert": certificate, "me.key": key}, ""},
		{strictHost, map[string]string{"hosts.toml": "ca = ['c']\nclient = [['c', 'k']]", "c": certificate, "k": key}, ""},
		{strictHost, map[string]string{"hosts.toml": "ca = 'both'\nclient = 'both'", "both": certificate + key}, ""},
	} {
		files := map[string]string{}
		for name, text := range test.files {
			files[test.host+"/"+name] = text
		}
		expect(t, fetch(t, test.host, Options{HostsDirs: certsDir(t, files)}), test.want)
	}
}

func TestBadHostsFilesAreExplained(t *testing.T) {
	host := serve(t, answer)
	for text, want := range map[string]string{
		"\ufeffskip_verify = true\r\n":           "",
		"\n[header]\nauthorization = hunter2":    "hosts.toml: line 3, column 17 is not valid TOML",
		"skip_verfy = true":                      `unknown setting "skip_verfy"`,
		"skip_verify = 'yes'":                    "skip_verify",
		"capabilities = ['fetch']":               `unknown capability "fetch"`,
		"capabilities = ['push']":                "capabilities to pull and to resolve",
		"server = 'https://me:hunter2@a.test'":   "with no login",
		"[host.'ftp://a.test']":                  "must have the form",
		"ca = 3":                                 "ca must be",
		"ca = 'absent.crt'":                      "absent.crt: no such file",
		"client = [['a', 'b', 'c']]":             "client must be",
		"[header]\nauthorization = ['hunter',2]": `the header "authorization" must be`,
	} {
		expect(t, fetch(t, host, Options{HostsDirs: certsDir(t, map[string]string{host + "/hosts.toml": text})}), want)
	}
}
