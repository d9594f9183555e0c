package nodelog

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host has logs, pods' logs elsewhere, a secret, and a journalctl that prints its arguments.
func host(t *testing.T) Handler {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"log/syslog": "booted", "log/cron.log": "ticked", "log/nginx/nginx.log": "served", "log/containers/.keep": "",
		"pods/web/0.log": "hello", "secret": "hunter2", "log-other/secret": "hunter2",
		"bin/journalctl": "#!/bin/sh\ncase $1 in --field=*) echo keelet.service; echo anacron.service;; *) printf '<%s>' \"$@\";; esac\n",
	} {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o755))
	}
	for link, target := range map[string]string{
		"containers/web.log": dir + "/pods/web/0.log", "messages": "syslog",
		"out": dir + "/secret", "up": "..", "beside": "../log-other/secret",
	} {
		must(t, os.Symlink(target, filepath.Join(dir, "log", link)))
	}
	must(t, syscall.Mkfifo(filepath.Join(dir, "log", "pipe"), 0o600))
	t.Setenv("PATH", filepath.Join(dir, "bin"))
	return Handler{Dir: filepath.Join(dir, "log"), PodLogDir: filepath.Join(dir, "pods"), Queries: true}
}

func expect(t *testing.T, h Handler, target string, code int, text string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	if body := w.Body.String(); w.Code != code || !strings.Contains(body, text) || strings.Contains(body, "hunter2") {
		t.Errorf("%s: got %d %q, want %d with %q", target, w.Code, body, code, text)
	}
}

func TestFiles(t *testing.T) {
	h := host(t)
	expect(t, h, "/", 200, `<a href="syslog">`)
	expect(t, h, "/nginx/", 200, "nginx.log")
	expect(t, h, "/messages", 200, "booted")
	expect(t, h, "/containers/web.log", 200, "hello")
	expect(t, h, "/missing", 404, "")
	expect(t, h, "/../secret", 404, "")
	for _, path := range []string{"/out", "/up/secret", "/up/", "/beside", "/pipe"} {
		expect(t, h, path, 403, "")
	}
}

func TestQueries(t *testing.T) {
	h := host(t)
	for query, text := range map[string]string{
		"query=kubelet": "<--unit=kubelet><--unit=keelet>",
		"query=keelet":  "<--utc><--no-pager><--output=short-precise><--unit=keelet>",
		"query=keelet.service&tailLines=5&boot=-1&pattern=--a+b":                            "<--unit=keelet.service><--lines=5><--boot=-1><--grep=--a b>",
		"query=keelet&sinceTime=1970-01-01T02:00:00%2B01:00&untilTime=1970-01-01T02:00:00Z": "<--since=@3600><--until=@7200>",
		"query=cron&query=nginx&query=syslog":                                               "tickedservedbooted",
		"query=cron&tailLines=1":                                                            "try without specifying options",
		"query=missing":                                                                     "log not found for missing",
		"query=..":                                                                          "log not found for ..",
		"query=out":                                                                         "permission denied",
		"query=nginx/nginx.log":                                                             "served",
		"query=/syslog":                                                                     "booted",
	} {
		expect(t, h, "/?"+query, 200, text)
	}
	for query, text := range map[string]string{"query=+": "empty", "query=a&boot=x": "boot", "query=a&sinceTime=1": "sinceTime"} {
		expect(t, h, "/?"+query, 400, text)
	}
	for query, text := range map[string]string{
		"tailLines=1": "need a service", "query=a&query=/syslog": "cannot be combined", "query=/syslog&boot=0": "no options",
		"query=a*": "letters", "query=" + strings.Repeat("a", 257): "letters", strings.Repeat("query=a&", 5): "at most 4",
		"query=a&boot=1": "boot", "query=a&tailLines=100001": "tailLines", "query=a&pattern=(": "pattern",
		"query=a&sinceTime=2020-01-02T00:00:00Z&untilTime=2020-01-01T00:00:00Z": "untilTime",
		"query=../secret": "not exist", "query=/out": "permission denied",
	} {
		expect(t, h, "/?"+query, 406, text)
	}
	expect(t, h, "/syslog?query=keelet", 406, "path")

	h.Queries = false
	expect(t, h, "/?query=keelet", 200, `<a href="syslog">`)
}
