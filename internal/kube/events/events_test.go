package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelet/keelet/internal/kube/events"
	"github.com/keelet/keelet/internal/testing/kubetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*kubetest.Server
	*events.Recorder
}

func withRecorder(t *testing.T, qps int, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		s := kubetest.New(t)
		r := events.New(events.Config{Client: s.Client, Node: "node", QPS: qps, Burst: qps, Log: s.Log})
		r.Start(t.Context(), new(sync.WaitGroup))
		test(t, rig{s, r})
	})
}

func (r rig) warn(pod, reason, message string) {
	r.Pod(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: pod}}, "spec.containers{app}", v1.EventTypeWarning, reason, message)
}

func (r rig) after(d time.Duration) []*v1.Event {
	time.Sleep(d)
	synctest.Wait()
	return kubetest.List[*v1.Event](r.Server, "events")
}

func TestRepeatsAreCounted(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		for range 3 {
			r.warn("web", "BackOff", "again")
			time.Sleep(time.Second)
		}
		got := r.after(0)
		if len(got) != 1 || got[0].Count != 3 || got[0].LastTimestamp.Sub(got[0].FirstTimestamp.Time) != 2*time.Second {
			t.Fatalf("got %v", got)
		}
		r.Delete("events", got[0].Name)
		r.warn("web", "BackOff", "again")
		if got = r.after(time.Second); len(got) != 1 || got[0].Count != 4 {
			t.Errorf("after the server dropped it: %v", got)
		}
	})
}

func TestOnlyAPodThatHasGoneIsForgotten(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		for range 2 {
			for _, name := range []string{"gone", "stays"} {
				r.Pod(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}, "", v1.EventTypeNormal, "Killing", "")
			}
			r.Forget("gone")
		}
		var got []string
		for _, event := range r.after(time.Second) {
			got = append(got, fmt.Sprint(event.InvolvedObject.Name, " ", event.Count))
		}
		if got := strings.Join(got, ", "); got != "gone 1, gone 1, stays 2" {
			t.Errorf("got %s", got)
		}
	})
}

func TestNoiseSilencesOnlyItself(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		for i := range 10000 {
			r.warn("web", "Unhealthy", fmt.Sprint("probe output ", i))
		}
		r.warn("web", "Killing", "stopping")
		r.Node(v1.EventTypeNormal, "NodeReady", "ready")
		got := r.after(time.Second)
		if len(got) != 27 || got[0].Namespace != "default" || got[0].InvolvedObject.UID != "node" || got[26].Reason != "Killing" {
			t.Errorf("got %d events, from %v to %v", len(got), got[0], got[len(got)-1])
		}
	})
}

func TestEventsWaitForQuietButNotForEver(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		r.warn("alone", "Failed", "")
		if early, late := len(r.after(399*time.Millisecond)), len(r.after(time.Millisecond)); early != 0 || late != 1 {
			t.Errorf("a single event: sent %d, then %d", early, late)
		}
		for i := range 12 {
			r.warn(fmt.Sprint("pod-", i), "Failed", "")
			want := 1
			if i == 11 {
				want += 12
			}
			if got := len(r.after(250 * time.Millisecond)); got != want {
				t.Fatalf("%d ms into a steady stream: sent %d, want %d", 250*(i+1), got, want)
			}
		}
	})
}

func TestNodeWideLimit(t *testing.T) {
	withRecorder(t, 5, func(t *testing.T, r rig) {
		for i := range 20 {
			r.warn(fmt.Sprint("pod-", i), "Failed", "")
		}
		if early, late := len(r.after(1400*time.Millisecond)), len(r.after(3*time.Second)); early != 10 || late != 20 {
			t.Errorf("sent %d, then %d", early, late)
		}
	})
}

func TestOutageIsBridgedAndRefusalIsNot(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		r.Intercept(func(kubetest.Request) error {
			return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
		})
		r.warn("refused", "Failed", "")
		time.Sleep(time.Second)
		r.Intercept(nil)
		r.SetDown(true)
		r.warn("kept", "Failed", "")
		time.Sleep(time.Hour)
		r.SetDown(false)
		if got := r.after(5 * time.Second); len(got) != 1 || got[0].InvolvedObject.Name != "kept" {
			t.Errorf("got %v", got)
		}

		r.SetDown(true)
		for i := range 5000 {
			r.warn(fmt.Sprint("pod-", i), "Failed", "more than the queue holds")
		}
	})
}

func TestLongNamesAndMessagesFit(t *testing.T) {
	withRecorder(t, 0, func(t *testing.T, r rig) {
		r.warn(strings.Repeat("ab-", 84)+"c", "Failed", "x"+strings.Repeat("é", 9000))
		event := r.after(time.Second)[0]
		if errs := validation.IsDNS1123Subdomain(event.Name); len(errs) > 0 || len(event.Message) > 4200 || !strings.HasSuffix(event.Message, "é\uFFFD…") {
			t.Errorf("name: %v; a message of %d bytes", errs, len(event.Message))
		}
	})
}

func TestQueuedEventsAreSentWhenTheAgentStops(t *testing.T) {
	for hangs, want := range map[bool]int{false: 3, true: 0} {
		synctest.Test(t, func(t *testing.T) {
			s := kubetest.New(t)
			if hangs {
				s.Intercept(func(r kubetest.Request) error { <-r.Context.Done(); return r.Context.Err() })
			}
			r := rig{s, events.New(events.Config{Client: s.Client, Node: "node", Log: s.Log})}
			for _, pod := range []string{"a", "b", "c"} {
				r.warn(pod, "Killing", "Stopping container app")
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			began := time.Now()
			var sending sync.WaitGroup
			r.Start(ctx, &sending)
			sending.Wait()
			if took, got := time.Since(began), r.after(0); len(got) != want || took > 2*time.Second {
				t.Errorf("with a server that hangs (%t): %d events after %v", hangs, len(got), took)
			}
		})
	}
}
