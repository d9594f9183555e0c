package files_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/agent/source/files"
	"github.com/keelet/keelet/internal/manifest"
)

func TestPodsFollowTheURLAndOutlastItsFailures(t *testing.T) {
	type answer struct {
		code int
		body string
	}
	// Each request waits for its answer, so the one before it has been acted on.
	asked, answers := make(chan struct{}), make(chan answer)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Values("X-Token"); !slices.Equal(got, []string{"hunter2", "b"}) {
			t.Errorf("the header is %q", got)
		}
		select {
		case asked <- struct{}{}:
		case <-r.Context().Done():
			return
		}
		select {
		case a := <-answers:
			w.WriteHeader(a.code)
			fmt.Fprint(w, a.body)
		case <-r.Context().Done():
		}
	}))
	defer server.Close()

	n, log := &node{t: t}, &strings.Builder{}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		done <- files.NewURL(files.URLConfig{
			Endpoint: files.Endpoint{URL: server.URL + "/?key=hunter2", Header: http.Header{"x-token": {"hunter2", "b"}}},
			NodeName: "node1", Period: time.Millisecond, Log: slog.New(slog.NewTextHandler(log, nil)),
			Inherited: map[types.NamespacedName]types.UID{{Namespace: "default", Name: "a-node1"}: "kubelets"},
		}).Run(ctx, n)
	}()

	pod := func(name, image string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":%q},"spec":{"containers":[{"name":"c","image":%q}]}}`, name, image)
	}
	list := func(pods ...string) string {
		return `{"apiVersion":"v1","kind":"PodList","items":[` + strings.Join(pods, ",") + "]}"
	}
	<-asked
	for i, step := range []struct {
		answer
		want string
	}{
		{answer{503, ""}, "0 lists:"},
		{answer{200, pod("a", "1")}, "1 lists: a=1"},
		{answer{200, pod("a", "1")}, "1 lists: a=1"},
		{answer{200, list(pod("a", "1"), pod("b", "1"))}, "2 lists: a=1 b=1"},
		{answer{404, ""}, "2 lists: a=1 b=1"},
		{answer{404, ""}, "2 lists: a=1 b=1"},
		{answer{200, "<html>Sign in</html>"}, "2 lists: a=1 b=1"},
		{answer{200, "# nothing\n"}, "2 lists: a=1 b=1"},
		{answer{200, list(pod("a", "2"), pod("b", ""))}, "2 lists: a=1 b=1"},
		{answer{200, list(pod("a", "2"), pod("a", "3"))}, "2 lists: a=1 b=1"},
		{answer{200, strings.Repeat(" ", manifest.MaxSize) + list()}, "2 lists: a=1 b=1"},
		{answer{200, list(pod("a", "1"), pod("b", "2"))}, "3 lists: a=1 b=2"},
		{answer{200, list()}, "4 lists:"},
		{answer{200, pod("c", "1")}, "5 lists: c=1"},
		{answer{200, ""}, "6 lists:"},
	} {
		answers <- step.answer
		<-asked
		pods := n.Known()
		got := fmt.Sprint(n.lists, " lists:")
		for _, p := range pods {
			got += " " + describe(p)
			if p.Annotations["kubernetes.io/config.source"] != "http" || len(p.Spec.Tolerations) > 0 || (p.UID == "kubelets") != (p.Name == "a-node1") {
				t.Errorf("step %d gave %v", i, p)
			}
		}
		if got != step.want {
			t.Errorf("step %d: got %s, want %s", i, got, step.want)
		}
	}
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
	if want := []string{"b=1", "a=1", "b=2", "c=1"}; !slices.Equal(n.ended, want) {
		t.Errorf("ended %q, want %q", n.ended, want)
	}
	if text := log.String(); strings.Contains(text, "hunter2") || strings.Count(text, "404 Not Found") != 1 {
		t.Errorf("the log has a secret, or not one line for a lasting failure:\n%s", text)
	}
}

func TestAFailedFetchDoesNotShowTheURL(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	if _, err := (files.Endpoint{URL: server.URL + "/?key=hunter2"}).Load(t.Context()); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
