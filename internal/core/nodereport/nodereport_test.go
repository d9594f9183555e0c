package nodereport_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelet/keelet/backend"
	"github.com/keelet/keelet/internal/core/nodereport"
)

// The server refuses the value "bad". Reports change at any step, also between a write and its answer.
func TestTheNodeEndsUpWithAllThatTheServerTakes(t *testing.T) {
	now := time.Unix(1, 0)
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var tracker nodereport.Tracker
		var labels map[string]string
		report := func() {
			labels = map[string]string{}
			for range random.IntN(6) {
				labels[fmt.Sprint("key", random.IntN(5))] = []string{"a", "b", "bad"}[random.IntN(3)]
			}
			tracker.Report(nodereport.FieldsOf(backend.NodeReport{Labels: labels}))
		}
		stored := &v1.Node{}
		stored.Labels = map[string]string{"theirs": "a"}
		write := func(meanwhile func()) (more bool) {
			tracker.Review(stored, now)
			next, want := tracker.Next(stored), stored.DeepCopy()
			next.Apply(want, &v1.Node{}, now)
			meanwhile()
			if !slices.Contains(slices.Collect(maps.Values(want.Labels)), "bad") {
				stored = want
				return tracker.Accepted()
			}
			culprit, more := tracker.Refused(next, stored, now)
			if !more || culprit != nil && want.Labels[culprit.String()[len("label "):]] != "bad" {
				t.Fatalf("seed %d: of %v it blames %v, and goes on: %t", seed, want.Labels, culprit, more)
			}
			return more
		}
		for range random.IntN(20) {
			write([]func(){report, func() {}}[random.IntN(2)])
		}
		report()
		for writes := 0; write(func() {}); writes++ {
			if writes > 20 {
				t.Fatalf("seed %d: the writes do not end", seed)
			}
		}
		for key, got := range stored.Labels {
			if want, ok := labels[key]; key != "theirs" && (!ok || got != want && want != "bad") {
				t.Fatalf("seed %d: the Node has %v for the report %v", seed, stored.Labels, labels)
			}
		}
		for key, want := range labels {
			if want != "bad" && stored.Labels[key] != want || stored.Labels["theirs"] != "a" {
				t.Fatalf("seed %d: the Node has %v for the report %v", seed, stored.Labels, labels)
			}
		}
	}
}

// Anyone who may write the Node can write the annotation. Whatever it holds, one write repairs it.
func FuzzAnnotation(f *testing.F) {
	for _, seed := range []string{"", "[", `["label rack","label other","capacity cpu","condition Ready","addresses","providerID","annotation keelet.io/reported"]`, `[""," ",null]`} {
		f.Add(seed)
	}
	fields := nodereport.FieldsOf(backend.NodeReport{Labels: map[string]string{"rack": "a"}, Conditions: []v1.NodeCondition{{Type: "Quota", Status: "True"}}})
	f.Fuzz(func(t *testing.T, text string) {
		node := &v1.Node{Spec: v1.NodeSpec{ProviderID: "id"}, Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady}}}}
		node.Annotations = map[string]string{nodereport.Annotation: text}
		var restarted nodereport.Tracker
		restarted.Await()
		restarted.Next(node).Apply(node, &v1.Node{}, time.Unix(1, 0))

		fields.Apply(node, &v1.Node{}, time.Unix(1, 0))
		again := node.DeepCopy()
		fields.Apply(again, &v1.Node{}, time.Unix(2, 0))
		const want = `["condition Quota","label rack"]`
		if !equality.Semantic.DeepEqual(node, again) || node.Annotations[nodereport.Annotation] != want || node.Spec.ProviderID != "id" || len(node.Status.Conditions) != 2 {
			t.Errorf("one write gives %+v, and a second %+v", node, again)
		}
	})
}
