package e2e

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet/test/lab"
)

func TestStaticPodsFromAURL(t *testing.T) {
	t.Parallel()
	var served atomic.Pointer[[]byte]
	var requests atomic.Int32
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer requests.Add(1)
		if body := served.Load(); body == nil || r.Header.Get("X-Token") != "hunter2" {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			w.Write(*body) //nolint:errcheck // The agent asks again.
		}
	}))
	t.Cleanup(origin.Close)
	n := newNode(t, lab.NodeOptions{Runtime: containerd(), Agent: "kubelet", Config: map[string]any{
		"staticPodURL": origin.URL, "staticPodURLHeader": map[string][]string{"X-Token": {"hunter2"}}, "httpCheckFrequency": "200ms",
	}})
	serve := func(pods ...*v1.Pod) {
		list := v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []v1.Pod{}}
		for _, pod := range pods {
			list.Items = append(list.Items, *pod)
		}
		body, err := json.Marshal(list)
		n.must(err)
		served.Store(&body)
	}
	awaitRequests := func() {
		before := requests.Load()
		n.eventually(func() error {
			if requests.Load() < before+3 {
				return errors.New("the URL is not being read")
			}
			return nil
		})
	}
	first, second := "first-"+n.Name, "second-"+n.Name
	serve(n.static("first", polite("app")))
	n.must(n.StartAgent(n.ctx))
	kubelets := n.await(first, ready)

	n.swapTo(*agentFlag)
	serve(n.static("first", polite("app")), n.static("second", polite("one")))
	mirror := n.await(second, ready)
	if from := mirror.Annotations["kubernetes.io/config.source"]; from != "http" {
		t.Errorf("the mirror's source is %q", from)
	}

	// While the server fails its pods stay, across a restart too, and those on disk still start.
	served.Store(nil)
	n.restartAgent()
	n.await(n.writeStatic(n.static("file", polite("app"))), ready)
	awaitRequests()
	n.untouched(kubelets)
	n.untouched(mirror)

	serve(n.static("first", polite("app")), n.static("second", polite("two")))
	n.await(second, ready, running("two"))
	// The kubelet knows the pod that keelet started.
	n.swapTo("kubelet")
	awaitRequests()
	n.swapTo(*agentFlag)
	serve()
	n.awaitNote(first, "app TERM", 1)
	n.awaitNote(second, "two TERM", 1)
	n.journalIs(first, "app start", "app TERM")
	n.journalIs(second, "one start", "one TERM", "two start", "two TERM")
	for line := range strings.Lines(n.Agent.Output()) {
		// The kubelet writes to the same file, and does log its headers.
		if strings.HasPrefix(line, "time=") && strings.Contains(line, "hunter2") {
			t.Errorf("keelet logged the header's value: %s", line)
		}
	}
}
