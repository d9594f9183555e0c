package keelet_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelet/keelet"
	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/backends/hollow"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

type raising struct {
	backend.Wrapper
	backend.EventQueue
}

// newRaising returns a backend, and a server that has a pod with the Secret value hunter2.
func newRaising(t *testing.T) (*raising, *kubetest.Server, backend.PodRef) {
	api, pod := kubetest.New(t), podOn("one")
	kubetest.Put(api, "secrets", &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "login"}, Data: map[string][]byte{"PASSWORD": []byte("hunter2")}})
	pod.Spec.Containers[0].EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "login"}}}}
	return &raising{Wrapper: backend.Wrapper{Backend: hollow.New(hollow.Options{})}}, api, backend.RefOf(kubetest.Put(api, "pods", pod))
}

// raised returns the events whose reason begins with Mine.
func raised(api *kubetest.Server) (lines []string) {
	time.Sleep(5 * time.Second)
	for _, e := range kubetest.List[*v1.Event](api, "events") {
		if strings.HasPrefix(e.Reason, "Mine") {
			about := e.InvolvedObject
			lines = append(lines, fmt.Sprintf("%s %s %s/%s/%s x%d: %s", e.Reason, e.Type, about.Kind, about.Name, about.FieldPath, e.Count, e.Message))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestABackendsEventsAreSentWithSecretsHidden(t *testing.T) {
	for name, c := range map[string]struct {
		restart  bool
		stateDir string
	}{"in the run that made the pod": {}, "before the next run": {restart: true}, "before the next run, with records": {true, t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, api, pod := newRaising(t)
				node := keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: backend.Wrapper{Backend: b}, StateDir: c.stateDir, Log: api.Log})
				stop := start(t, node)
				time.Sleep(time.Second)
				if c.restart {
					stop()
				}
				for _, event := range []backend.Event{
					{Reason: "Mine1", Warning: true},
					{Reason: "Mine2", Pod: pod},
					{Reason: "Mine2", Pod: pod},
					{Reason: "Mine3", Pod: pod, Container: "app"},
					{Reason: "Mine4", Pod: pod, Container: "init"},
					{Reason: "Mine5", Pod: pod, Container: "other"},
					{Reason: "Mine6", Pod: backend.PodRef{UID: "gone", Namespace: "default", Name: "gone"}},
					{Reason: "Mine is hunter2"},
				} {
					event.Message = "saw hunter2"
					b.Raise(event)
				}
				if c.restart {
					stop = start(t, node)
				}
				defer stop()
				want := []string{
					"Mine1 Warning Node/one/ x1: saw [secret]",
					"Mine2 Normal Pod/on-one/ x2: saw [secret]",
					"Mine3 Normal Pod/on-one/spec.containers{app} x1: saw [secret]",
					"Mine4 Normal Pod/on-one/spec.initContainers{init} x1: saw [secret]",
				}
				if got := raised(api); !slices.Equal(got, want) {
					t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
				}
				if api.Logged("has no container") != 1 || api.Logged("Reason must be") != 1 || api.Logged("hunter2") != 0 {
					t.Error("the log does not name each dropped event's fault once, or has the Secret")
				}
			})
		})
	}
}

func TestANoisyBackendIsLimitedAndSilencesNoOtherReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, api, pod := newRaising(t)
		defer start(t, keelet.New(keelet.Config{Name: "one", API: api.Config(), Backend: b}))()
		time.Sleep(time.Second)
		for i := range 400 {
			b.Raise(backend.Event{Pod: pod, Reason: "MineNoisy", Message: fmt.Sprint(i)})
		}
		b.Raise(backend.Event{Pod: pod, Reason: "MineRare"})
		if got := raised(api); len(got) != 26 || !strings.HasPrefix(got[25], "MineRare") {
			t.Errorf("got %d events, want 25 of the noisy reason and the rare one:\n%s", len(got), strings.Join(got, "\n"))
		}
	})
}
